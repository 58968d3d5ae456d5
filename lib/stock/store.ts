import type { Item, LedgerEntry, Order, Receipt, Scope } from './model.ts';

/** How many expired holds one load brings, for SKUs and again for customers. */
export const EXPIRY_PAGE = 500;
/** A commit that arrives this long after its load is refused, so a stalled process cannot act on old time. */
export const COMMIT_WINDOW_MS = 5000;

export interface Wanted {
  skus: Set<string>;
  orderIds: Set<string>;
  tallies: Set<Scope>;
  receiptKeys: Set<string>;
  /** Also load the orders whose holds have expired in these scopes. */
  expiredForSkus: Set<Scope>;
  expiredForCustomers: Set<Scope>;
}

export const wanting = (some: Partial<Wanted> = {}): Wanted => ({
  skus: new Set(),
  orderIds: new Set(),
  tallies: new Set(),
  receiptKeys: new Set(),
  expiredForSkus: new Set(),
  expiredForCustomers: new Set(),
  ...some,
});

export interface Snapshot {
  /** The store's clock. */
  nowMs: number;
  items: Map<string, Item>;
  orders: Map<string, Order>;
  tallies: Map<Scope, number>;
  receipts: Map<string, Receipt>;
  /** Whether a page of expired holds was full, so that more may be left. */
  moreExpired: { forSkus: boolean; forCustomers: boolean };
}

export interface HoldKey {
  scope: Scope;
  expiresAtMs: number;
  orderId: string;
}

export interface Changes {
  /** In SKU order. `previousVersion` is 0 for a new item. */
  items: { item: Item; previousVersion: number }[];
  newOrders: Order[];
  changedOrders: Order[];
  tallies: [Scope, number][];
  addedHolds: HoldKey[];
  removedHolds: HoldKey[];
  ledger: LedgerEntry[];
  receipts: [key: string, Receipt][];
}

/** Every other change comes with a change to an item. */
export const isEmpty = (changes: Changes): boolean => changes.items.length + changes.receipts.length === 0;

export interface Loaded {
  snapshot: Snapshot;
  /**
   * Writes everything durably, or returns false and writes nothing: when an item's version has moved, a
   * new item or a receipt exists already, or `COMMIT_WINDOW_MS` has passed.
   */
  commit(changes: Changes): Promise<boolean>;
}

export type Load = (inventory: string, wanted: Wanted) => Promise<Loaded>;

export interface VersionRange {
  sku: string;
  from: number;
  to: number;
}

export interface StockStore {
  /** Tells this store from any other that shares its lock. */
  readonly identity: string;
  /** Resolves once a connection is open. */
  ready(): Promise<void>;
  /** Reads one consistent snapshot in one round trip. */
  load: Load;
  /** Runs `work` with a load that keeps its items locked until the commit. */
  withRowLocks?<Result>(work: (load: Load) => Promise<Result>): Promise<Result>;
  /** In the byte order of their SKUs. */
  items(inventory: string, afterSku: string, limit: number): Promise<Item[]>;
  /** One SKU's entries come in version order. */
  ledger(inventory: string, ranges: VersionRange[]): Promise<LedgerEntry[]>;
  /** Every order that existed at the start, once, in pages. */
  orders(inventory: string): AsyncIterable<Order[]>;
  /** Includes every inventory that has an expired hold. */
  inventoriesToExpire(): Promise<string[]>;
  deleteReceipts(olderThanMs: number, limit: number): Promise<number>;
  close(): void;
}

export type FailureCode = 'busy' | 'unavailable' | 'outcome-unknown';

/** A command that got no answer from the rules. With any code but `outcome-unknown`, it changed nothing. */
export class StockFailure extends Error {
  override readonly name = 'StockFailure';
  readonly code: FailureCode;

  /** The cause becomes text, because this error travels between processes. */
  constructor(code: FailureCode, cause: unknown) {
    super(describe(cause));
    this.code = code;
  }
}

/** The store's server is set up in a way that would lose stock. */
export class UnsafeStoreError extends StockFailure {
  constructor(reason: string) {
    super('unavailable', reason);
  }
}

/** By name, since one that came from another process is no instance of the class. */
export const isFailure = (error: unknown): error is StockFailure =>
  error instanceof Error && error.name === 'StockFailure';

export function describe(error: unknown): string {
  if (!(error instanceof Error)) return String(error);
  // A refused connection to a name with several addresses has a code and no message.
  const message = error.message || String(Reflect.get(error, 'code') ?? error.name);
  return error.cause === undefined ? message : `${message}: ${describe(error.cause)}`;
}
