import type { Problem } from '../errors.ts';
import type { HoldKey, OrderKey, Scope, StoredEntry, StoredItem, StoredOrder } from '../records.ts';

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
  };
  writes: {
    items: StoredItem[];
    orders: StoredOrder[];
    tallies: Map<Scope, number>;
    receipts: Map<string, Receipt>;
    ledger: StoredEntry[];
    /** Removed first, so a key may be in both. */
    removedHolds: HoldKey[];
    addedHolds: HoldKey[];
  };
}

/** Anything but `committed` wrote nothing. `locked` names what another transaction holds, as far as that is known. */
export type Verdict = 'committed' | 'stale' | { locked: Keys };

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

export interface StockStore extends Writer {
  /** Connects. The id is the same for all who use this store, by whatever address. */
  identify(): Promise<{ id: string; roundTripMs: number }>;
  /** Runs `work` with a load that keeps its items locked until the commit. */
  withRowLocks?<Result>(work: (writer: Writer) => Promise<Result>): Promise<Result>;
  /** Rejects when a commit would. */
  probe(): Promise<void>;
  /** `load` for those who will not commit. It and the calls below never keep a writer from a connection. */
  read: Writer['load'];
  /** In the byte order of their SKUs. */
  items(inventory: string, afterSku: string, limit: number): Promise<StoredItem[]>;
  /** One SKU's entries come in version order. */
  ledger(inventory: string, ranges: VersionRange[]): Promise<StoredEntry[]>;
  /** By index, in the order of their ids. */
  findOrders(inventory: string, key: OrderKey, afterId: string, limit: number): Promise<StoredOrder[]>;
  /** Each of these three yields, in pages, every record that exists from its start to its end. Only a tally may repeat. */
  orders(inventory: string): AsyncIterable<StoredOrder[]>;
  tallies(inventory: string): AsyncIterable<[Scope, number][]>;
  holds(inventory: string): AsyncIterable<HoldKey[]>;
  hasItems(): Promise<boolean>;
  /** Includes every inventory that has an expired hold. */
  inventoriesToExpire(): Promise<string[]>;
  /** Works in batches, and yields the size of each. */
  deleteReceipts(olderThanMs: number): AsyncIterable<number>;
  close(): void;
}

export const RECEIPT_BATCH = 5000;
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

/** A commit of these writes that expects nothing. */
export const unguarded = (writes: Partial<Commit['writes']>): Commit => ({
  expect: {
    items: new Map(),
    orders: new Map(),
    tallies: new Map(),
    absentReceipts: [],
    fromMs: 0,
    untilMs: Number.MAX_SAFE_INTEGER,
  },
  writes: {
    items: [],
    orders: [],
    tallies: new Map(),
    receipts: new Map(),
    ledger: [],
    removedHolds: [],
    addedHolds: [],
    ...writes,
  },
});

/** Yields pages until one is empty. `page` is given the last record so far. */
export async function* pages<Entry>(page: (last?: Entry) => Promise<Entry[]>): AsyncGenerator<Entry[]> {
  for (let entries = await page(); entries.length > 0; entries = await page(entries.at(-1))) yield entries;
}
