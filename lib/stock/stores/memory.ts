import { randomUUID } from 'node:crypto';
import { inventoryClosed } from '../errors.ts';
import type { HoldKey, Scope, StoredEntry, StoredItem, StoredOrder } from '../records.ts';
import {
  BLANK_STATE,
  byBytes,
  type Commit,
  countNewOrders,
  EXPIRY_PAGE,
  guessedBy,
  numbered,
  type Receipt,
  type Snapshot,
  type StockStore,
  type StoredBatch,
  type Wanted,
} from './store.ts';

class Inventory {
  readonly items = new Map<string, StoredItem>();
  readonly orders = new Map<string, StoredOrder>();
  readonly tallies = new Map<Scope, number>();
  readonly receipts = new Map<string, Receipt>();
  readonly receiptTimes = new Map<string, number>();
  readonly ledgers = new Map<string, Map<number, StoredEntry>>();
  /** By the number of each batch's last event, as JSON, so that no caller shares them. */
  readonly events = new Map<number, string>();
  state = BLANK_STATE;
  commits = 0;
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

  write(commit: Commit, nowMs: number): void {
    const { writes } = commit;
    for (const { scope, orderId } of writes.removedHolds) this.holds.get(scope)?.delete(orderId);
    for (const { id } of writes.removedOrders ?? []) this.orders.delete(id);
    for (const { sku, version } of writes.removedEntries ?? []) this.ledgers.get(sku)?.delete(version);
    for (const { last } of writes.removedEvents ?? []) this.events.delete(last);
    for (const item of writes.items) this.items.set(item.sku, item);
    for (const order of writes.orders) this.orders.set(order.id, order);
    for (const [scope, quantity] of writes.tallies) this.tallies.set(scope, quantity);
    for (const [key, receipt] of writes.receipts) {
      this.receipts.set(key, receipt);
      this.receiptTimes.set(key, nowMs);
    }
    for (const entry of writes.ledger) {
      this.ledgers.set(entry.sku, (this.ledgers.get(entry.sku) ?? new Map()).set(entry.version, entry));
    }
    for (const hold of writes.addedHolds) {
      this.holds.set(hold.scope, (this.holds.get(hold.scope) ?? new Map()).set(hold.orderId, hold));
    }
    const batches = numbered(writes.events, this.state.events);
    for (const batch of batches) this.events.set(batch.last, JSON.stringify(batch));
    const { events, orders, task } = this.state;
    this.state = { events: batches.at(-1)?.last ?? events, orders: orders + countNewOrders(commit), task };
    this.commits++;
  }
}

/** Stock that lasts as long as this process, on the clock `now`. */
export function memoryStore(now: () => number = Date.now): StockStore {
  const id = randomUUID();
  const inventories = new Map<string, Inventory>();
  const open = (name: string): Inventory =>
    inventories.get(name) ?? (inventories.set(name, new Inventory()).get(name) as Inventory);
  const load: StockStore['load'] = async (name, wanted) => open(name).load(wanted, now());

  const store: StockStore = {
    identify: async () => ({ id, roundTripMs: 0 }),
    load,
    read: load,
    async commit(name, commit) {
      if (open(name).state.task !== (commit.expect.task ?? '')) throw inventoryClosed();
      if (open(name).isAsExpected(commit.expect, now())) {
        open(name).write(commit, now());
        return 'committed';
      }
      return commit.isGuess ? { found: open(name).load(guessedBy(commit), now()) } : 'stale';
    },
    async probe() {},
    items: async (name, afterSku, limit) =>
      [...open(name).items.values()]
        .filter(({ sku }) => byBytes(sku, afterSku) > 0)
        .sort((a, b) => byBytes(a.sku, b.sku))
        .slice(0, limit),
    state: async (name) => open(name).state,
    ledger: async (name, ranges) =>
      ranges.flatMap(({ sku, from, to }) =>
        Array.from({ length: to - from + 1 }, (_, index) => from + index).flatMap(
          (version) => open(name).ledgers.get(sku)?.get(version) ?? [],
        ),
      ),
    orders: async (name, afterId, limit, key) =>
      [...open(name).orders.values()]
        .filter((order) => (!key || order[key[0]] === key[1]) && order.id > afterId)
        .sort((a, b) => byBytes(a.id, b.id))
        .slice(0, limit),
    async events(name, from, to) {
      const { events, state } = open(name);
      const found: StoredBatch[] = [];
      for (let last = from; last <= state.events && (found.at(-1)?.last ?? -1) < to; last++) {
        if (events.has(last)) found.push(JSON.parse(events.get(last) as string));
      }
      return found;
    },
    async *receipts(name) {
      yield [...open(name).receipts];
    },
    async *tallies(name) {
      yield [...open(name).tallies];
    },
    async *holds(name) {
      yield open(name).holdsIn(open(name).holds.keys());
    },
    async atOneMoment(name, work) {
      const { commits } = open(name);
      await work(store);
      return open(name).commits === commits;
    },
    async replaceState(name, expected, next) {
      const { state } = open(name);
      const isAsExpected = Object.entries(expected).every(
        ([key, value]) => Reflect.get(state, key) === value,
      );
      if (isAsExpected) open(name).state = next;
      return isAsExpected;
    },
    async *erase(name, task) {
      const { state, items } = open(name);
      if (state.task !== task) return;
      inventories.set(name, Object.assign(new Inventory(), { state }));
      yield items.size;
    },
    inventories: async (after, limit) =>
      [...inventories.keys()]
        .filter((name) => open(name).items.size > 0 && byBytes(name, after) > 0)
        .sort(byBytes)
        .slice(0, limit),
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
  return store;
}
