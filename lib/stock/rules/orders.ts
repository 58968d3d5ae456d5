import * as v from 'valibot';
import type { Reads } from '../command.ts';
import type { Draft, Movement } from '../draft.ts';
import { refusal, type StockError } from '../errors.ts';
import {
  isoTime,
  type Line,
  MAX_QUANTITY,
  type Order,
  type OrderLine,
  orderView,
  type StoredItem,
  type StoredOrder,
  scopeOf,
} from '../records.ts';
import { skuSchema, text, wholeNumber } from '../text.ts';
import { requireStock } from './items.ts';

// What the commands on orders share.

const MAX_LINES = 100;

export const linesSchema = v.pipe(
  v.array(v.strictObject({ sku: skuSchema, quantity: wholeNumber(1, MAX_QUANTITY) }), 'must be an array'),
  v.minLength(1, 'must have at least one line'),
  v.maxLength(MAX_LINES, `must have at most ${MAX_LINES} lines`),
);

export const cartFields = { lines: linesSchema, customer: v.optional(text(255)) };

interface Cart {
  lines: Line[];
  customer?: string;
  /** Makes it a hold. */
  ttlSeconds?: number;
}

export const readsOfCart = ({ lines, customer }: Cart): Reads => ({
  skus: lines.map(({ sku }) => sku),
  customer,
});
export const readsOfOrder = ({ id }: { id: string }): Reads => ({ orderIds: [id] });

export function placeOrder(draft: Draft, { lines, customer, ttlSeconds }: Cart, id: string): Order {
  const wants = Array.from(mergeLines(lines), ([sku, quantity]) => {
    const item = draft.item(sku);
    if (item.limitPerCustomer !== null && customer === undefined) {
      throw refusal('invalid-request', `customer: is required, because "${sku}" has a limit per customer`, {
        sku,
      });
    }
    return { item, quantity };
  });
  for (const { item } of wants) requireOnSale(draft, item);
  for (const { item, quantity } of wants) requireWithinLimit(draft, item, quantity, customer ?? '');
  requireStock(draft, wants);

  const isHold = ttlSeconds !== undefined;
  const order: StoredOrder = {
    version: 0,
    id,
    status: isHold ? 'held' : 'confirmed',
    lines: [],
    customer,
    createdAt: draft.nowIso,
    expiresAt: isHold ? isoTime(draft.nowMs + ttlSeconds * 1000) : undefined,
    itemVersions: [],
  };
  for (const { item, quantity } of wants) {
    const movement: Movement = isHold
      ? { type: 'hold', orderId: id, available: -quantity, held: quantity }
      : { type: 'sell', orderId: id, available: -quantity, sold: quantity };
    const moved = draft.move(item, movement, customer);
    order.lines.push({ sku: item.sku, quantity, remaining: moved.available });
    order.itemVersions.push(moved.version);
  }
  draft.saveOrder(order);
  return orderView(order);
}

function requireOnSale(draft: Draft, { sku, paused, saleStartsAt, saleEndsAt }: StoredItem): void {
  const closed = (why: string): StockError => refusal('not-on-sale', `The sale of "${sku}" ${why}`, { sku });
  if (paused) throw closed('is paused');
  if (saleStartsAt !== null && !draft.hasPassed(saleStartsAt))
    throw closed(`starts at ${isoTime(saleStartsAt)}`);
  if (saleEndsAt !== null && draft.hasPassed(saleEndsAt)) throw closed(`ended at ${isoTime(saleEndsAt)}`);
}

function requireWithinLimit(draft: Draft, item: StoredItem, quantity: number, customer: string): void {
  const { sku, limitPerCustomer } = item;
  if (limitPerCustomer === null || draft.tally(sku, customer) + quantity <= limitPerCustomer) return;
  if (item.held > 0) draft.requireNoExpiredHolds([scopeOf(sku, customer)]);
  throw refusal('limit-exceeded', `"${sku}" is limited to ${limitPerCustomer} per customer`, { sku });
}

/** Saves `order` as given, and moves each line's item as `movementOf` says. */
export function changeOrder(
  draft: Draft,
  order: StoredOrder,
  movementOf: (line: OrderLine) => Movement | undefined,
): Order {
  const itemVersions = order.lines.map((line, index) => {
    const movement = movementOf(line);
    if (!movement) return order.itemVersions[index] as number;
    const item = draft.findItem(line.sku);
    if (!item) throw new Error(`Order ${order.id} names an item that is not in the store`);
    return draft.move(item, { ...movement, orderId: order.id }, order.customer).version;
  });
  draft.saveOrder({ ...order, itemVersions });
  return orderView(order);
}

/** The units of a line that the customer still has. */
export const kept = (line: OrderLine): number => line.quantity - (line.returned ?? 0);

export const holdExpired = ({ expiresAt }: Order): StockError =>
  refusal('hold-expired', `The hold expired at ${expiresAt}`);

export function mergeLines(lines: Line[]): Map<string, number> {
  const merged = new Map<string, number>();
  for (const { sku, quantity } of lines) merged.set(sku, (merged.get(sku) ?? 0) + quantity);
  return merged;
}
