import type { Scope } from '../../records.ts';
import { entryRows, itemRows, parseOrder, unpackBatch } from '../rows.ts';
import { pages } from '../scans.ts';
import { BLANK_STATE, type StoreReads } from '../store.ts';
import * as sql from './sql.ts';

export type Select = <Row>(statement: string) => Promise<Row[]>;

export function readsThrough(select: Select): Omit<StoreReads, 'read'> {
  const column = async (statement: string): Promise<string[]> => (await select<[string]>(statement)).flat();
  return {
    async state(inventory) {
      const [row] = await select<[number, number, string]>(sql.state(inventory));
      return row ? { events: row[0], orders: row[1], task: row[2] } : BLANK_STATE;
    },
    items: async (...page) => (await column(sql.items(...page))).map(itemRows.parse),
    ledger: async (...ranges) => (await column(sql.ledger(...ranges))).map(entryRows.parse),
    orders: async (...page) => (await column(sql.orders(...page))).map(parseOrder),
    events: async (...range) =>
      (await select<[number, string]>(sql.events(...range)))
        .map((row) => unpackBatch(...row))
        .sort((a, b) => a.last - b.last),
    tallies: (inventory) => pages((last) => select(sql.tallies(inventory, last?.[0]))),
    receipts: (inventory) =>
      pages(async (last) =>
        (await select<[string, string]>(sql.receipts(inventory, last?.[0]))).map(([key, document]) => [
          key,
          JSON.parse(document),
        ]),
      ),
    holds: (inventory) =>
      pages(async (last) =>
        (await select<[Scope, number, string]>(sql.holds(inventory, last))).map(
          ([scope, expiresAtMs, orderId]) => ({ scope, expiresAtMs, orderId }),
        ),
      ),
  };
}
