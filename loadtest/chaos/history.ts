/** What one client asked for and was told, as the client saw it. */
export interface Operation {
  inventory: string;
  key: string;
  kind: 'order' | 'hold' | 'confirm' | 'cancel' | 'return' | 'restock';
  lines: { sku: string; quantity: number }[];
  customer?: string;
  /** The order that it acted on, or made. */
  orderId?: string;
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
export const isAnswer = ({ status }: Attempt): boolean => status > 0 && status < 500;

/** `scarce` is sold out most of the time, and `limited` has a limit per customer. */
export const OPENING_STOCK: Record<string, number> = { scarce: 20, limited: 1_000_000, plenty: 10_000_000 };
export const LIMIT = 3;
