import { unavailable, unknownItem, unknownOrder } from './errors.ts';
import {
  ALL,
  type Change,
  COUNTS,
  type Counts,
  expiryOf,
  holdKeys,
  isoTime,
  itemView,
  orderView,
  type Scope,
  type StoredEntry,
  type StoredItem,
  type StoredOrder,
  scopeOf,
  splitScope,
} from './records.ts';
import type { Commit, Keys, Receipt, Snapshot } from './stores/store.ts';

export type Movement = Pick<StoredEntry, 'type'> & Partial<Counts & Pick<StoredEntry, 'orderId' | 'reason'>>;

/** A commit that arrives this long after its load is refused, so that the times which it records are recent. */
export const COMMIT_WINDOW_MS = 5000;

/** Work is measured in characters, and a row costs a store about as much as this many. */
export const ROW_COST = 100;

/** Thrown when a command cannot be decided on this snapshot. It goes first in the next one. */
export class NotLoaded extends Error {
  /** Whose expired holds that snapshot needs. */
  readonly scopes: Scope[];

  constructor(what: string, scopes: Scope[] = []) {
    super(`A rule reads ${what}, which was not loaded`);
    this.scopes = scopes;
  }
}

/** The records of one kind, with the writes laid over what was loaded. It remembers what was read. */
class Records<Key extends string, Value> {
  readonly read = new Set<Key>();
  readonly written = new Map<Key, Value>();
  readonly #noun: string;
  readonly #loaded: Map<Key, Value | undefined>;
  readonly #blocked?: Set<Key>;

  constructor(noun: string, loaded: Map<Key, Value | undefined>, blocked?: Set<Key>) {
    this.#noun = noun;
    this.#loaded = loaded;
    this.#blocked = blocked;
  }

  get(key: Key): Value | undefined {
    if (!this.read.has(key)) {
      if (!this.#loaded.has(key)) throw new NotLoaded(`the ${this.#noun} "${key}"`);
      if (this.#blocked?.has(key))
        throw unavailable('locked', `Another transaction has locked the ${this.#noun} "${key}"`);
      this.read.add(key);
    }
    return this.written.get(key) ?? this.#loaded.get(key);
  }

  /** Returns how to undo it. Writing counts as reading, so no write escapes the guard. */
  set(key: Key, value: Value): () => void {
    this.get(key);
    const before = this.written.get(key);
    this.written.set(key, value);
    return () => (before === undefined ? this.written.delete(key) : this.written.set(key, before));
  }

  expected(versionOf: (record: Value) => number): Map<Key, number> {
    const versions = new Map<Key, number>();
    for (const key of this.read) {
      const record = this.#loaded.get(key);
      versions.set(key, record === undefined ? 0 : versionOf(record));
    }
    return versions;
  }
}

/**
 * What the rules see and change: a snapshot with a group's changes so far. It notes every record and every
 * moment that they look at, and its commit expects all of them, so no rule has to think of other writers.
 */
export class Draft {
  readonly inventory: string;
  /** The store's clock. To compare a time with it, use `hasPassed`. */
  readonly nowMs: number;
  readonly nowIso: string;
  /** How much the commit writes. */
  cost = 0;
  /** What became of the snapshot's expired holds. */
  readonly expiry = { released: 0, clearedScopes: new Set<Scope>(), failures: new Map<string, unknown>() };
  readonly #snapshot: Snapshot;
  readonly #items: Records<string, StoredItem>;
  readonly #orders: Records<string, StoredOrder>;
  readonly #tallies: Records<Scope, number>;
  readonly #receipts: Records<string, Receipt>;
  readonly #ledger: StoredEntry[] = [];
  readonly #changes: Change[] = [];
  #undoSteps: (() => void)[] = [];
  #fromMs = 0;
  #untilMs: number;

  /** Commands that read a `blocked` record fail. */
  constructor(inventory: string, snapshot: Snapshot, blocked?: Keys) {
    this.inventory = inventory;
    this.nowMs = snapshot.nowMs;
    this.nowIso = isoTime(snapshot.nowMs);
    this.#untilMs = snapshot.nowMs + COMMIT_WINDOW_MS;
    this.#snapshot = snapshot;
    this.#items = new Records('item', snapshot.items, blocked?.items);
    this.#orders = new Records('order', snapshot.orders, blocked?.orders);
    this.#tallies = new Records('tally', snapshot.tallies, blocked?.tallies);
    this.#receipts = new Records('receipt', snapshot.receipts);
  }

  /** The commit will be refused unless the answer is still the same by then. */
  hasPassed(atMs: number): boolean {
    if (atMs <= this.nowMs) this.#fromMs = Math.max(this.#fromMs, atMs);
    else this.#untilMs = Math.min(this.#untilMs, atMs);
    return atMs <= this.nowMs;
  }

  findItem(sku: string): StoredItem | undefined {
    const item = this.#items.get(sku);
    return item?.deleted ? undefined : item;
  }

  /** For an order, which outlives the items that it names. */
  itemEvenIfDeleted(sku: string): StoredItem | undefined {
    return this.#items.get(sku);
  }

  item(sku: string): StoredItem {
    const item = this.findItem(sku);
    if (!item) throw unknownItem(this.inventory, sku);
    return item;
  }

  findOrder(id: string): StoredOrder | undefined {
    return this.#orders.get(id);
  }

  /** A hold whose time is up reads as expired, even before its units are back. */
  order(id: string): StoredOrder {
    const order = this.findOrder(id);
    if (!order) throw unknownOrder(this.inventory, id);
    return order.status === 'held' && this.hasPassed(expiryOf(order))
      ? { ...order, status: 'expired' }
      : order;
  }

  tally(sku: string, customer: string): number {
    // Format 1 could leave it negative.
    return Math.max(0, this.#tallies.get(scopeOf(sku, customer)) ?? 0);
  }

  receipt(key: string): Receipt | undefined {
    return this.#receipts.get(key);
  }

  hasNoExpiredHolds(scope: Scope): boolean {
    const wider = [scope, scopeOf(splitScope(scope)[0]), scopeOf(ALL)];
    return wider.some((each) => this.expiry.clearedScopes.has(each));
  }

  /** Comes before a refusal that an expired hold, once released, could turn into a success. */
  requireNoExpiredHolds(scopes: Scope[]): void {
    for (const [sku] of scopes.map(splitScope)) {
      if (this.expiry.failures.has(sku)) throw this.expiry.failures.get(sku);
    }
    if (!scopes.every((scope) => this.hasNoExpiredHolds(scope))) throw new NotLoaded('expired holds', scopes);
  }

  /** The only way to change an item, so that its counts, version, ledger and tallies move together. */
  move(item: StoredItem, movement: Movement, customer?: string): StoredItem {
    const { type, available = 0, held = 0, sold = 0, orderId = null, reason = null } = movement;
    const { sku } = item;
    // An item that is made again goes on from the one that was deleted.
    const before = this.#items.get(sku) ?? item;
    const moved = {
      ...item,
      version: before.version + 1,
      available: item.available + available,
      held: item.held + held,
      sold: before.sold + sold,
    };
    assertSound(movement, moved);
    const names = moved.takes.reduce((sum, taken) => sum + taken.sku.length, sku.length);
    this.#write(this.#items, sku, moved, 2 * names);
    if (!orderId) this.#changes.push(itemChange(moved));
    const deltas = { availableDelta: available, heldDelta: held, soldDelta: sold };
    this.#ledger.push({ sku, version: moved.version, at: this.nowMs, type, ...deltas, orderId, reason });
    this.cost += ROW_COST + sku.length + (reason?.length ?? 0);
    if (customer !== undefined && held + sold !== 0) this.addToTally(sku, customer, held + sold);
    return moved;
  }

  addToTally(sku: string, customer: string, units: number): void {
    // A tally that is too low must not keep a hold from ending. The audit reports it.
    const tally = Math.max(0, this.tally(sku, customer) + units);
    this.#write(this.#tallies, scopeOf(sku, customer), tally, sku.length + customer.length);
  }

  saveOrder(order: StoredOrder, type: Change['type']): void {
    // A new order's id was made for it, so it is known to be free without a load.
    if (order.version === 0) this.#snapshot.orders.set(order.id, undefined);
    const touched = order.parts ? [...order.lines, ...order.parts.flat()] : order.lines;
    const names = touched.reduce((sum, { sku }) => sum + sku.length + (order.customer?.length ?? 0), 0);
    const isIndexChanged = order.status === 'held' || this.#orders.get(order.id)?.status === 'held';
    if (isIndexChanged) this.cost += 2 * (touched.length * ROW_COST + names);
    this.#write(this.#orders, order.id, { ...order, version: order.version + 1 }, names);
    this.#changes.push({ type, order: orderView(order) });
    this.cost += names;
  }

  saveReceipt(key: string, receipt: Receipt): void {
    this.#write(this.#receipts, key, receipt, key.length + JSON.stringify(receipt).length);
  }

  /** If `change` throws, it has changed nothing. */
  atomically<Result>(change: () => Result): Result {
    const before = [this.#ledger.length, this.#changes.length, this.cost] as const;
    this.#undoSteps = [];
    try {
      return change();
    } catch (error) {
      for (const undo of this.#undoSteps.reverse()) undo();
      [this.#ledger.length, this.#changes.length, this.cost] = before;
      throw error;
    }
  }

  toCommit(): Commit {
    const orders = [...this.#orders.written.values()];
    return {
      expect: {
        items: this.#items.expected(({ version }) => version),
        orders: this.#orders.expected(({ version }) => version),
        tallies: this.#tallies.expected((quantity) => quantity),
        // A receipt never changes, so only its absence can go stale.
        absentReceipts: [...this.#receipts.read].filter((key) => !this.#snapshot.receipts.get(key)),
        fromMs: this.#fromMs,
        untilMs: this.#untilMs,
      },
      writes: {
        items: [...this.#items.written.values()],
        orders,
        tallies: this.#tallies.written,
        receipts: this.#receipts.written,
        ledger: this.#ledger,
        events: this.#changes.length > 0 ? [{ atMs: this.nowMs, changes: this.#allChanges() }] : [],
        removedHolds: orders.flatMap(({ id }) => holdKeys(this.#snapshot.orders.get(id))),
        addedHolds: orders.flatMap(holdKeys),
      },
    };
  }

  /** An item that orders have moved is announced once, after them all. */
  #allChanges(): Change[] {
    const announced = new Map(this.#changes.map(({ item }) => [item?.sku, item?.version]));
    const moved = [...this.#items.written.values()].filter(
      ({ sku, version, deleted }) => !deleted && announced.get(sku) !== version,
    );
    return [...this.#changes, ...moved.map(itemChange)];
  }

  #write<Key extends string, Value>(
    records: Records<Key, Value>,
    key: Key,
    value: Value,
    size: number,
  ): void {
    if (!records.written.has(key)) this.cost += ROW_COST + size;
    this.#undoSteps.push(records.set(key, value));
  }
}

const itemChange = (item: StoredItem): Change => ({
  type: item.deleted ? 'item.deleted' : 'item.changed',
  item: itemView(item),
});

/** Only a count makes a shortfall. An order only moves units between counts, and nothing else holds any. */
function assertSound(movement: Movement, moved: StoredItem): void {
  const { type, available = 0, held = 0, sold = 0, orderId } = movement;
  const lowest = { available: type === 'count' ? -moved.held : 0, held: 0, sold: 0 };
  const negative = COUNTS.find((count) => (movement[count] ?? 0) < 0 && moved[count] < lowest[count]);
  if (negative)
    throw new Error(`The ${type} of "${moved.sku}" would make ${negative} negative; run the audit`);
  const isOffTheShelf = moved.unlimited || moved.deleted || type === 'write-off';
  const isBalanced = orderId ? available + (isOffTheShelf ? 0 : held + sold) === 0 : held === 0;
  if (!isBalanced) throw new Error(`The ${type} of "${moved.sku}" does not balance`);
}
