import { type Line, type Stock, StockError } from 'stocklock/client';

interface Attempt {
  /** New for each attempt to check out, and the same for every repeat of that attempt. */
  id: string;
  customer: string;
  lines: Line[];
}

/** Each call must be safe to repeat for one order, as payment providers allow with an idempotency key. */
interface Payments {
  authorize(orderId: string): Promise<boolean>;
  capture(orderId: string): Promise<void>;
  release(orderId: string): Promise<void>;
}

/** Money moves only after the confirm, so nobody pays for a hold that has ended. Any `Stock` will do. */
export async function checkOut(stock: Stock, payments: Payments, { id, ...cart }: Attempt): Promise<string> {
  let orderId: string | undefined;
  try {
    orderId = (await stock.hold({ ...cart, ttlSeconds: 300 }, { idempotencyKey: id })).id;
    if (!(await payments.authorize(orderId))) {
      await stock.cancel(orderId);
      return 'declined';
    }
    await stock.confirm(orderId);
    await payments.capture(orderId);
    return 'paid';
  } catch (error) {
    // After anything but a refusal, such as `outcome-unknown`, the caller repeats this attempt.
    if (!(error instanceof StockError) || error.status !== 409) throw error;
    if (orderId) await payments.release(orderId);
    return error.code;
  }
}
