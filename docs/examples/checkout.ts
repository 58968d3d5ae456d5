import { type Order, type Stock, StockError } from 'stocklock/client';

interface Cart {
  id: string;
  customer: string;
  lines: { sku: string; quantity: number }[];
}

/** Holds the cart, takes the payment, and confirms. It works on the client, `createStock` and `memoryStock` alike. */
export async function checkOut(
  stock: Stock,
  cart: Cart,
  pay: (order: Order) => Promise<boolean>,
): Promise<'paid' | 'declined' | 'sold out'> {
  let order: Order;
  try {
    // With the cart's id as the key, a shopper who submits twice gets one hold.
    order = await stock.hold(
      { lines: cart.lines, customer: cart.customer, ttlSeconds: 300 },
      { idempotencyKey: cart.id },
    );
  } catch (error) {
    if (error instanceof StockError && error.code === 'insufficient-stock') return 'sold out';
    throw error;
  }
  if (await pay(order)) return stock.confirm(order.id).then(() => 'paid');
  return stock.cancel(order.id).then(() => 'declined');
}
