export interface SaleSettings {
  limitPerCustomer: number | null;
  saleStartsAtMs: number | null;
  saleEndsAtMs: number | null;
  paused: boolean;
}

export interface Counts {
  available: number;
  held: number;
  sold: number;
}

export interface Item extends Counts, SaleSettings {
  sku: string;
  /** Grows by one with every change, each of which writes the ledger entry of that number. */
  version: number;
  /** The import that last set `available`, so that running it again skips this item. */
  importId: string | null;
}

export interface Line {
  sku: string;
  quantity: number;
}

export interface OrderLine extends Line {
  remaining: number;
  returned?: number;
}

export const ORDER_STATUSES = ['held', 'confirmed', 'cancelled', 'expired'] as const;

export interface Order {
  id: string;
  status: (typeof ORDER_STATUSES)[number];
  lines: OrderLine[];
  customer?: string;
  createdAt: string;
  expiresAt?: string;
  /** For each line, its item's version after this order last changed it. It lets an audit run during a sale. */
  itemVersions: number[];
}

export const ENTRY_TYPES = [
  'set',
  'import',
  'adjust',
  'configure',
  'sell',
  'hold',
  'confirm',
  'cancel',
  'expire',
  'return',
] as const;

/** Its counts are differences. */
export interface LedgerEntry extends Counts {
  sku: string;
  version: number;
  atMs: number;
  type: (typeof ENTRY_TYPES)[number];
  orderId: string | null;
  reason: string | null;
}

export interface ImportRow extends Partial<SaleSettings> {
  sku: string;
  available: number;
  /** The item's version when the file was exported. */
  version?: number;
}

export type Action =
  | { type: 'order'; orderId: string; lines: Line[]; customer?: string; holdSeconds?: number }
  | { type: 'confirm' | 'cancel'; orderId: string }
  | { type: 'return'; orderId: string; lines: Line[] }
  | { type: 'set'; sku: string; available: number; expectedVersion?: number }
  | { type: 'adjust'; sku: string; delta: number; reason?: string }
  | { type: 'configure'; sku: string; settings: Partial<SaleSettings> }
  | { type: 'import'; importId: string; rows: ImportRow[] }
  /** Releases a page of the expired holds on these SKUs or among these orders; `ALL` is every SKU. */
  | { type: 'expire'; skus: string[]; orderIds: string[] };

export interface Command {
  inventory: string;
  action: Action;
  /** Absent only for actions that are safe to repeat. */
  receipt?: { key: string } & Omit<Receipt, 'outcome'>;
}

export type RefusalCode =
  | 'invalid-request'
  | 'unknown-item'
  | 'unknown-order'
  | 'not-on-sale'
  | 'limit-exceeded'
  | 'insufficient-stock'
  | 'version-conflict'
  | 'hold-expired'
  | 'invalid-transition'
  | 'idempotency-mismatch';

export interface ShortLine {
  sku: string;
  requested: number;
  available: number;
}

export interface Refusal {
  code: RefusalCode;
  detail: string;
  sku?: string;
  lines?: ShortLine[];
  currentVersion?: number;
}

export type Outcome = ({ value: unknown; created?: true } | { refusal: Refusal }) & { replayed?: true };

export interface Receipt {
  fingerprint: string;
  /** Random per request, so that a request that finds its own receipt is not told that it is a repeat. */
  attempt: number;
  outcome: Outcome;
}

/** In a scope, any SKU or any customer. No real one is empty. */
export const ALL = '';

/** A SKU and a customer, joined by a character that neither can contain. */
export type Scope = `${string}\x1f${string}`;
export const scopeOf = (sku: string, customer: string): Scope => `${sku}\x1f${customer}`;
export const splitScope = (scope: Scope): [sku: string, customer: string] =>
  scope.split('\x1f') as [string, string];

export const MAX_QUANTITY = 1_000_000_000;
export const MAX_STOCK = 1_000_000_000_000;

export const refuse = (code: RefusalCode, detail: string, extra?: Partial<Refusal>): Outcome => ({
  refusal: { code, detail, ...extra },
});
