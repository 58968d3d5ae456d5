import { type Problem, unavailable } from '../errors.ts';
import type { Change, HoldKey, OrderKey, Scope, StoredEntry, StoredItem, StoredOrder } from '../records.ts';

/** How many entries of the index of holds one load brings. */
export const EXPIRY_PAGE = 500;

/** No real inventory can have this name. */
export const PROBE_INVENTORY = '\x1fhealth';

export type Outcome<Result = unknown> = ({ value: Result } | { refusal: Problem }) & { replayed?: true };

/** The first answer to an idempotency key. */
export interface Receipt {
  fingerprint: string;
  /** Tells the request that wrote it from a repeat, should that request come to read it. */
  attempt: string | number;
  outcome: Outcome;
  /** The name that the fingerprint was made with, if the inventory has been restored under another. */
  inventory?: string;
}

export interface Keys {
  items: Set<string>;
  orders: Set<string>;
  tallies: Set<Scope>;
}

export interface Wanted extends Keys {
  receipts: Set<string>;
  /** The scopes to look through for holds that have expired. */
  expiredHolds: Set<Scope>;
}

export const wanting = (some: Partial<Wanted> = {}): Wanted => ({
  items: new Set(),
  orders: new Set(),
  tallies: new Set(),
  receipts: new Set(),
  expiredHolds: new Set(),
  ...some,
});

/** Every key that was wanted is in its map, with `undefined` if there is no such record. */
export interface Snapshot {
  /** The store's clock. */
  nowMs: number;
  items: Map<string, StoredItem | undefined>;
  orders: Map<string, StoredOrder | undefined>;
  tallies: Map<Scope, number | undefined>;
  receipts: Map<string, Receipt | undefined>;
  /** There may be more when these are `EXPIRY_PAGE` or more. */
  expiredHolds: Pick<HoldKey, 'scope' | 'orderId'>[];
}

/** The events of one commit. */
export interface Batch {
  atMs: number;
  changes: Change[];
}

/** Events are numbered from 1 in each inventory, and `last` is the number of a batch's last. */
export type StoredBatch = Batch & { last: number };

export interface InventoryState {
  /** How many events there have been, and how many new orders. A prune lowers neither. */
  events: number;
  orders: number;
  /** Empty, or the restore or the deletion that has closed the inventory to all other writers. */
  task: string;
}

export const BLANK_STATE: InventoryState = { events: 0, orders: 0, task: '' };

export interface Commit {
  /** The guard. It names every record that the decisions read, and so every record that is written. */
  expect: {
    /** Versions, and for a tally its quantity. 0 means that there is no such record. */
    items: Map<string, number>;
    orders: Map<string, number>;
    tallies: Map<Scope, number>;
    absentReceipts: string[];
    /** The store's clock is at or past `fromMs`, and before `untilMs`. */
    fromMs: number;
    untilMs: number;
    /** Any other task, or one where this is absent, makes the commit reject. */
    task?: string;
  };
  writes: {
    items: StoredItem[];
    orders: StoredOrder[];
    tallies: Map<Scope, number>;
    receipts: Map<string, Receipt>;
    ledger: StoredEntry[];
    /** Appended to the feed. No reader sees them before all earlier ones. */
    events: Batch[];
    addedHolds: HoldKey[];
    /** Removals come first, so a key may be removed and written again. */
    removedHolds: HoldKey[];
    removedOrders?: StoredOrder[];
    removedEntries?: StoredEntry[];
    removedEvents?: StoredBatch[];
  };
  /** Its receipts and tallies were not loaded, so a store that finds it stale sends those that exist. */
  isGuess?: true;
}

export type Found = Pick<Snapshot, 'receipts' | 'tallies'>;

/** Anything but `committed` wrote nothing. `locked` names what another transaction holds, as far as that is known. */
export type Verdict = 'committed' | 'stale' | { locked: Keys } | { found: Found };

/** Both calls reject with a `StockError`. Only `outcome-unknown` leaves it open whether a commit was written. */
export interface Writer {
  /** Reads one consistent snapshot in one round trip. It refuses a server that could lose a commit. */
  load(inventory: string, wanted: Wanted): Promise<Snapshot>;
  /** Writes everything durably if every expectation holds, or else nothing. It knows no business rule. */
  commit(inventory: string, commit: Commit): Promise<Verdict>;
}

export interface VersionRange {
  sku: string;
  from: number;
  to: number;
}

/** Reads for those who will not commit. They never keep a writer from a connection. */
export interface StoreReads {
  read: Writer['load'];
  state(inventory: string): Promise<InventoryState>;
  /** In the byte order of their SKUs, deleted ones included. */
  items(inventory: string, afterSku: string, limit: number): Promise<StoredItem[]>;
  /** One SKU's entries come in version order. */
  ledger(inventory: string, ranges: VersionRange[]): Promise<StoredEntry[]>;
  /** All of them or those under `key`, by index, in the order of their ids. */
  orders(inventory: string, afterId: string, limit: number, key?: OrderKey): Promise<StoredOrder[]>;
  /** In order, the batches that end at or after `from`, up to the first that ends at or after `to`. */
  events(inventory: string, from: number, to: number): Promise<StoredBatch[]>;
  /** Each of these yields, in pages, every record that exists from its start to its end. Only a receipt may repeat. */
  tallies(inventory: string): AsyncIterable<[Scope, number][]>;
  receipts(inventory: string): AsyncIterable<[string, Receipt][]>;
  holds(inventory: string): AsyncIterable<HoldKey[]>;
}

export interface StockStore extends Writer, StoreReads {
  /** Connects. The id is the same for all who use this store, by whatever address. */
  identify(): Promise<{ id: string; roundTripMs: number }>;
  /** Runs `work` with a load that keeps its items locked until the commit. */
  withRowLocks?<Result>(work: (writer: Writer) => Promise<Result>): Promise<Result>;
  /** Rejects when a commit would. */
  probe(): Promise<void>;
  /** Runs `work` on a snapshot. A store that has none returns false if the inventory changed meanwhile. */
  atOneMoment(inventory: string, work: (reads: StoreReads) => Promise<void>): Promise<boolean>;
  /** Returns false, and changes nothing, unless the state is as `expected`. */
  replaceState(inventory: string, expected: Partial<InventoryState>, next: InventoryState): Promise<boolean>;
  /** Deletes all but the inventory's state, for as long as `task` has it. Yields how many records each batch took. */
  erase(inventory: string, task: string): AsyncIterable<number>;
  /** Those that have items, in byte order. */
  inventories(after: string, limit: number): Promise<string[]>;
  /** Includes every inventory that has an expired hold. */
  inventoriesToExpire(): Promise<string[]>;
  /** Works in batches, and yields the size of each. */
  deleteReceipts(olderThanMs: number): AsyncIterable<number>;
  close(): void;
}

export const DELETE_BATCH = 5000;
/** Small enough for a page of the largest orders. */
export const SCAN_PAGE = 500;

/** A snapshot in which nothing that was wanted exists. */
export function emptySnapshot(nowMs: number, wanted: Wanted): Snapshot {
  const absent = <Key>(keys: Set<Key>): Map<Key, undefined> =>
    new Map(Array.from(keys, (key) => [key, undefined]));
  return {
    nowMs,
    items: absent(wanted.items),
    orders: absent(wanted.orders),
    tallies: absent(wanted.tallies),
    receipts: absent(wanted.receipts),
    expiredHolds: [],
  };
}

/** A commit of these writes that expects nothing more than `expect`. */
export const commitOf = (writes: Partial<Commit['writes']>, expect?: Partial<Commit['expect']>): Commit => ({
  expect: {
    items: new Map(),
    orders: new Map(),
    tallies: new Map(),
    absentReceipts: [],
    fromMs: 0,
    untilMs: Number.MAX_SAFE_INTEGER,
    ...expect,
  },
  writes: {
    items: [],
    orders: [],
    tallies: new Map(),
    receipts: new Map(),
    ledger: [],
    events: [],
    removedHolds: [],
    addedHolds: [],
    ...writes,
  },
});

/** For a commit that nobody else should be in the way of. */
export async function commitOrThrow(store: Writer, inventory: string, commit: Commit): Promise<void> {
  if ((await store.commit(inventory, commit)) === 'committed') return;
  throw unavailable('locked', 'Another writer got in the way; run the command again');
}

export const guessedBy = ({ expect }: Commit): Wanted =>
  wanting({ tallies: new Set(expect.tallies.keys()), receipts: new Set(expect.absentReceipts) });

export const countNewOrders = ({ expect, writes }: Commit): number =>
  writes.orders.filter(({ id }) => expect.orders.get(id) === 0).length;

/** Numbers the batches as if the feed had `before` events. */
export function numbered(batches: Batch[], before = 0): StoredBatch[] {
  let last = before;
  return batches.map((batch) => {
    last += batch.changes.length;
    return { ...batch, last };
  });
}

export const byBytes = (a: string, b: string): number => Buffer.from(a).compare(Buffer.from(b));
