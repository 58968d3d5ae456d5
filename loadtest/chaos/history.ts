export type Kind =
  | 'order'
  | 'hold'
  | 'amend'
  | 'extend'
  | 'confirm'
  | 'reacquire'
  | 'cancel'
  | 'refund'
  | 'return'
  | 'write-off'
  | 'restock'
  | 'count'
  | 'pause'
  | 'resume'
  | 'read item'
  | 'read availability'
  | 'read orders'
  | 'read order';

/** What one client asked for and was told, as the client saw it. A `refund` cancels from `confirmed`. */
export interface Operation {
  inventory: string;
  key: string;
  kind: Kind;
  /** A line for `EITHER` is replaced by the one that the answer names. */
  lines: { sku: string; quantity: number }[];
  customer?: string;
  /** The order that it acted on, or made. */
  orderId?: string;
  /** The item that it was shown, or the order's status. */
  seen?: { version: number; available: number; held: number; sold: number } | string;
  /** All with the same key, in turn. */
  attempts: Attempt[];
}

export interface Attempt {
  /** 0 when the connection failed or timed out. */
  status: number;
  code?: string;
  replayed?: boolean;
  /** Equal for equal bodies. */
  digest?: string;
}

export const isInDoubt = ({ status }: Attempt): boolean => status === 0 || status === 504;
export const isAnswer = ({ status }: Attempt): boolean => status > 0 && status <= 500;
export const isRead = ({ kind }: Operation): boolean => kind.startsWith('read');

/** For large carts. The names are as long as a SKU may be. */
export const CATALOGUE = Array.from({ length: 100 }, (_, index) => `${index} "é"`.padEnd(255, '-'));

/** `scarce` is sold out most of the time, `limited` has a limit per customer, and `seasonal` is often paused. */
export const OPENING_STOCK: Record<string, number> = {
  scarce: 20,
  counted: 20,
  spare: 10_000_000,
  kit: 10_000_000,
  ...Object.fromEntries(['limited', 'seasonal', 'plenty', ...CATALOGUE].map((sku) => [sku, 10_000_000])),
};
export const LIMIT = 3;
export const TAKES: Record<string, Operation['lines']> = {
  kit: [
    { sku: 'scarce', quantity: 1 },
    { sku: 'limited', quantity: 2 },
  ],
};
/** Stands for a choice of `counted`, whose stock an operator keeps counting, or else `spare`. */
export const EITHER = 'counted or spare';
