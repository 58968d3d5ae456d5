import { randomUUID } from 'node:crypto';
import type { HoldKey, Scope, StoredEntry, StoredItem, StoredOrder } from '../records.ts';
import {
  type Commit,
  EXPIRY_PAGE,
  type Receipt,
  type Snapshot,
  type StockStore,
  type Wanted,
} from './store.ts';

class Inventory {
  readonly items = new Map<string, StoredItem>();
  readonly orders = new Map<string, StoredOrder>();
  readonly tallies = new Map<Scope, number>();
  readonly receipts = new Map<string, Receipt>();
  readonly receiptTimes = new Map<string, number>();
  readonly ledgers = new Map<string, StoredEntry[]>();
  /** For each scope, its holds by order id. */
  readonly holds = new Map<Scope, Map<string, HoldKey>>();

  load(wanted: Wanted, nowMs: number): Snapshot {
    const pick = <Key, Value>(records: Map<Key, Value>, keys: Set<Key>): Map<Key, Value | undefined> =>
      new Map(Array.from(keys, (key) => [key, records.get(key)]));
    return {
      nowMs,
      items: pick(this.items, wanted.items),
      orders: pick(this.orders, wanted.orders),
      tallies: pick(this.tallies, wanted.tallies),
      receipts: pick(this.receipts, wanted.receipts),
      expiredHolds: this.holdsIn(wanted.expiredHolds)
        .filter(({ expiresAtMs }) => expiresAtMs <= nowMs)
        .slice(0, EXPIRY_PAGE),
    };
  }

  holdsIn(scopes: Iterable<Scope>): HoldKey[] {
    return [...scopes].flatMap((scope) => [...(this.holds.get(scope)?.values() ?? [])]);
  }

  isAsExpected(
    { items, orders, tallies, absentReceipts, fromMs, untilMs }: Commit['expect'],
    nowMs: number,
  ): boolean {
    return (
      [...items].every(([sku, version]) => (this.items.get(sku)?.version ?? 0) === version) &&
      [...orders].every(([id, version]) => (this.orders.get(id)?.version ?? 0) === version) &&
      [...tallies].every(([scope, quantity]) => (this.tallies.get(scope) ?? 0) === quantity) &&
      absentReceipts.every((key) => !this.receipts.has(key)) &&
      fromMs <= nowMs &&
      nowMs < untilMs
    );
  }

  write(writes: Commit['writes'], nowMs: number): void {
    for (const item of writes.items) this.items.set(item.sku, item);
    for (const order of writes.orders) this.orders.set(order.id, order);
    for (const [scope, quantity] of writes.tallies) this.tallies.set(scope, quantity);
    for (const [key, receipt] of writes.receipts) {
      this.receipts.set(key, receipt);
      this.receiptTimes.set(key, nowMs);
    }
    for (const entry of writes.ledger) {
      if (!this.ledgers.get(entry.sku)?.push(entry)) this.ledgers.set(entry.sku, [entry]);
    }
    for (const { scope, orderId } of writes.removedHolds) this.holds.get(scope)?.delete(orderId);
    for (const hold of writes.addedHolds) {
      this.holds.set(hold.scope, (this.holds.get(hold.scope) ?? new Map()).set(hold.orderId, hold));
    }
  }
}

const byBytes = (a: string, b: string): number => Buffer.from(a).compare(Buffer.from(b));

/** Stock that lasts as long as this process, on the clock `now`. */
export function memoryStore(now: () => number = Date.now): StockStore {
  const id = randomUUID();
  const inventories = new Map<string, Inventory>();
  const open = (name: string): Inventory =>
    inventories.get(name) ?? (inventories.set(name, new Inventory()).get(name) as Inventory);
  const load: StockStore['load'] = async (name, wanted) => open(name).load(wanted, now());

  return {
    identify: async () => ({ id, roundTripMs: 0 }),
    load,
    read: load,
    async commit(name, { expect, writes }) {
      if (!open(name).isAsExpected(expect, now())) return 'stale';
      open(name).write(writes, now());
      return 'committed';
    },
    async probe() {},
    items: async (name, afterSku, limit) =>
      [...open(name).items.values()]
        .filter(({ sku }) => byBytes(sku, afterSku) > 0)
        .sort((a, b) => byBytes(a.sku, b.sku))
        .slice(0, limit),
    ledger: async (name, ranges) =>
      ranges.flatMap(
        ({ sku, from, to }) =>
          open(name)
            .ledgers.get(sku)
            ?.slice(from - 1, to) ?? [],
      ),
    findOrders: async (name, [index, value], afterId, limit) =>
      [...open(name).orders.values()]
        .filter((order) => order[index] === value && order.id > afterId)
        .sort((a, b) => byBytes(a.id, b.id))
        .slice(0, limit),
    async *orders(name) {
      yield [...open(name).orders.values()];
    },
    async *tallies(name) {
      yield [...open(name).tallies];
    },
    async *holds(name) {
      yield open(name).holdsIn(open(name).holds.keys());
    },
    hasItems: async () => [...inventories.values()].some(({ items }) => items.size > 0),
    inventoriesToExpire: async () => [...inventories.keys()],
    async *deleteReceipts(olderThanMs) {
      for (const { receipts, receiptTimes } of inventories.values()) {
        const old = [...receiptTimes].filter(([, atMs]) => atMs <= now() - olderThanMs);
        for (const [key] of old) for (const records of [receipts, receiptTimes]) records.delete(key);
        yield old.length;
      }
    },
    close() {},
  };
}
