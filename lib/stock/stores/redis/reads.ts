import type { RedisClient, Script, ScriptArgument } from '../../../db/redis.ts';
import type { Scope } from '../../records.ts';
import { entryRows, itemRows, parseOrder, unpackBatch } from '../rows.ts';
import { pages } from '../scans.ts';
import { SCAN_PAGE, type StoreReads } from '../store.ts';
import { loadArguments, toSnapshot } from './arguments.ts';
import * as scripts from './scripts.ts';

/** The store's connection. Both calls wait for it, and reject with a `StockError`. */
export interface Server {
  run<Result>(work: (redis: RedisClient) => Promise<Result>): Promise<Result>;
  script<Reply>(script: Script<Reply>, inventory: string, args: ScriptArgument[]): Promise<Reply>;
}

const isPresent = (value: string | null): value is string => typeof value === 'string';

export function readsOn({ run, script }: Server): StoreReads {
  async function* scanHash<Key, Value>(
    key: string,
    parse: (text: string) => Value,
  ): AsyncGenerator<[Key, Value][]> {
    let cursor = '0';
    do {
      const [next, cells] = await run((redis) => redis.hscan(key, cursor, 'COUNT', SCAN_PAGE));
      yield cells.flatMap((cell, index): [Key, Value][] =>
        index % 2 ? [] : [[cell as Key, parse(cells[index + 1] as string)]],
      );
      cursor = next;
    } while (cursor !== '0');
  }

  return {
    read: async (inventory, wanted) =>
      toSnapshot(wanted, await script(scripts.read, inventory, loadArguments(wanted))),
    async state(inventory) {
      const [events, orders, task] = await run((redis) =>
        redis.hmget(scripts.keyOf(inventory, 'state'), 'events', 'orders', 'task'),
      );
      return { events: Number(events), orders: Number(orders), task: task ?? '' };
    },
    items: async (inventory, ...page) =>
      (await script(scripts.items, inventory, page)).filter(isPresent).map(itemRows.parse),
    async ledger(inventory, ranges) {
      const fields = ranges.flatMap(({ sku, from, to }) =>
        Array.from({ length: to - from + 1 }, (_, index) => scripts.entryField(sku, from + index)),
      );
      if (fields.length === 0) return [];
      const rows = await run((redis) => redis.hmget(scripts.keyOf(inventory, 'ledger'), ...fields));
      return rows.filter(isPresent).map(entryRows.parse);
    },
    async orders(inventory, afterId, limit, key) {
      for (;;) {
        const found = await script(scripts.orders, inventory, [...(key ?? ['', '']), afterId, limit]);
        if (found) return found.filter(isPresent).map(parseOrder);
      }
    },
    events: async (inventory, ...range) =>
      (await script(scripts.events, inventory, range)).map(([id, [, batch]]) =>
        unpackBatch(Number.parseInt(id, 10), batch),
      ),
    // A scan repeats a field only when its hash shrinks, and tallies are never removed.
    tallies: (inventory) => scanHash<Scope, number>(scripts.keyOf(inventory, 'tallies'), Number),
    receipts: (inventory) => scanHash(scripts.keyOf(inventory, 'receipts'), JSON.parse),
    holds: (inventory) =>
      pages(async (last) => {
        const from = last ? `(${scripts.holdMember(last)}` : '-';
        const members = await run((redis) =>
          redis.zrangebylex(scripts.keyOf(inventory, 'holds'), from, '+', 'LIMIT', 0, SCAN_PAGE),
        );
        return members.map(scripts.parseHold);
      }),
  };
}
