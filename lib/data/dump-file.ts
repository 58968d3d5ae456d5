import { createHash } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { stat } from 'node:fs/promises';
import { pipeline } from 'node:stream';
import split from 'split2';
import * as v from 'valibot';
import { FileError } from '../csv/records.ts';
import { describe } from '../stock/errors.ts';
import type { Scope, StoredEntry, StoredItem, StoredOrder } from '../stock/records.ts';
import type { Batch, Receipt } from '../stock/stores/store.ts';

// A dump is lines of JSON: a header, one record on each line, and the SHA-256 of all the lines before.

const FORMAT = 2;
const MAX_LINE_LENGTH = 32_000_000;

export interface Header {
  inventory: string;
  /** How many events came before the first one in the file. */
  prunedEvents: number;
  ordersPlaced: number;
}

export type DumpRecord =
  | ['order', StoredOrder]
  | ['entry', StoredEntry]
  | ['tally', [Scope, number]]
  | ['receipt', [key: string, Receipt]]
  | ['events', Batch]
  | ['item', StoredItem];

const firstLine = v.pipe(
  v.string(),
  v.parseJson(),
  v.tuple([v.literal('stocklock dump'), v.looseObject({ format: v.number() })]),
);
const LAST_LINE = /^\["sha256","([\da-f]{64})"\]$/;

/** Returns how to turn records into text, and how to end it. The header's text comes first. */
export function dumpEncoder(): {
  header(header: Header): string;
  records(records: DumpRecord[]): string;
  end(): string;
} {
  const hash = createHash('sha256');
  function lines(records: unknown[]): string {
    const text = records.map((record) => `${JSON.stringify(record)}\n`).join('');
    hash.update(text);
    return text;
  }
  return {
    header: (header) => lines([['stocklock dump', { format: FORMAT, ...header }]]),
    records: lines,
    end: () => `${JSON.stringify(['sha256', hash.digest('hex')])}\n`,
  };
}

export async function sizeOf(file: string): Promise<number> {
  const found = await stat(file).catch((error: unknown) => {
    throw new FileError(`Cannot read ${file}: ${describe(error)}`);
  });
  if (!found.isFile()) throw new FileError(`${file} is not a regular file, and a dump is read twice.`);
  return found.size;
}

/** Hands over the text of each record. It resolves only if the file is whole and unaltered. */
export async function readDump(
  file: string,
  onProgress: (bytes: number) => void,
  onRecord: (line: string) => Promise<void> | void,
): Promise<Header> {
  const hash = createHash('sha256');
  let header: Header | undefined;
  let checksum: string | undefined;
  for await (const line of linesOf(file, onProgress)) {
    if (line === '') continue;
    if (checksum) throw new FileError(`${file} goes on after its checksum.`);
    checksum = line.match(LAST_LINE)?.[1];
    if (checksum) continue;
    hash.update(`${line}\n`);
    if (header) await onRecord(line);
    else header = parseHeader(file, line);
  }
  if (!header) throw new FileError(`${file} is empty.`);
  if (!checksum) throw new FileError(`${file} is cut off: it does not end with its checksum.`);
  if (checksum !== hash.digest('hex'))
    throw new FileError(`${file} has been altered: its checksum is wrong.`);
  return header;
}

async function* linesOf(file: string, onProgress: (bytes: number) => void): AsyncGenerator<string> {
  const bytes = createReadStream(file).on('data', () => onProgress(bytes.bytesRead));
  try {
    yield* pipeline(bytes, split({ maxLength: MAX_LINE_LENGTH }), () => {});
  } catch (error) {
    throw new FileError(`Cannot read ${file} as a dump: ${describe(error)}`);
  }
}

function parseHeader(file: string, line: string): Header {
  const { success, output } = v.safeParse(firstLine, line);
  if (!success)
    throw new FileError(
      `${file} does not start as a stocklock dump does. Has it been compressed or re-encoded?`,
    );
  const { format, ...header } = output[1];
  if (format > FORMAT) throw new FileError(`${file} is in format ${format}, which needs a later stocklock.`);
  return header as unknown as Header;
}
