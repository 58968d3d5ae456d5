import { constants, deflateRawSync, inflateRawSync } from 'node:zlib';
import type * as v from 'valibot';
import {
  type FieldKind,
  kindOf,
  type Stored,
  type StoredOrder,
  storedEntryFields,
  storedItemFields,
} from '../records.ts';
import type { Batch, StoredBatch } from './store.ts';

/** The positional form in which both stores keep items and ledger entries. */
export interface RowFormat<Entry> {
  columns: { name: string; isText: boolean }[];
  toRow(record: Entry): unknown[];
  parse(json: string): Entry;
}

function toCell(kind: FieldKind, value: unknown): unknown {
  if (kind === 'array') return (value as unknown[]).length > 0 ? JSON.stringify(value) : null;
  return kind === 'boolean' ? Number(value) : value;
}

/** A row from format 1 lacks its last cells. */
function fromCell(kind: FieldKind, cell: unknown): unknown {
  if (kind === 'array') return cell ? JSON.parse(cell as string) : [];
  return kind === 'boolean' ? Boolean(cell) : cell;
}

function rowFormat<Fields extends v.ObjectEntries>(fields: Fields): RowFormat<Stored<Fields>> {
  const kinds = Object.entries(fields).map(([name, field]) => ({ name, kind: kindOf(field) }));
  return {
    columns: kinds.map(({ name, kind }) => ({
      name: name.replace(/[A-Z]/g, '_$&').toLowerCase() + (kind === 'time' ? '_ms' : ''),
      isText: kind === 'text' || kind === 'array',
    })),
    toRow: (record: Record<string, unknown>) => kinds.map(({ name, kind }) => toCell(kind, record[name])),
    parse(json) {
      const row: unknown[] = JSON.parse(json);
      const record: Record<string, unknown> = {};
      for (const [index, { name, kind }] of kinds.entries()) {
        record[name] = fromCell(kind, row[index]);
      }
      return record as Stored<Fields>;
    },
  };
}

export const itemRows = rowFormat(storedItemFields);
export const entryRows = rowFormat(storedEntryFields);

/** The version comes first, so that Lua finds it without parsing. */
export const orderDocument = ({ version, ...order }: StoredOrder): string =>
  JSON.stringify({ version, ...order });

/** An order from format 1 has no version, and counts as the first. */
export const parseOrder = (document: string): StoredOrder => ({ version: 1, ...JSON.parse(document) });

/** The events of one commit are much alike, so this takes a fraction of their JSON. */
export const packBatch = ({ atMs, changes }: Batch): string =>
  deflateRawSync(JSON.stringify([atMs, changes]), { level: constants.Z_BEST_SPEED }).toString('base64');

export function unpackBatch(last: number, packed: string): StoredBatch {
  const [atMs, changes] = JSON.parse(String(inflateRawSync(Buffer.from(packed, 'base64'))));
  return { atMs, changes, last };
}
