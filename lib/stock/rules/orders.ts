import {
  type Action,
  type Item,
  type Line,
  type Order,
  type OrderLine,
  type Outcome,
  refuse,
} from '../model.ts';
import { isoTime, orderView } from '../views.ts';
import type { Draft, Movement } from './draft.ts';
import { insufficientStock, unknownItem } from './items.ts';

type Placing = Extract<Action, { type: 'order' }>;
type Want = { item: Item; quantity: number };

/** Returns nothing when holds that are expired but not yet loaded could change the answer. */
export function placeOrder(draft: Draft, action: Placing): Outcome | undefined {
  const { orderId, customer, holdSeconds } = action;
  const { nowMs, moreExpired } = draft.snapshot;
  const wants: Want[] = [];
  for (const [sku, quantity] of mergeLines(action.lines)) {
    const item = draft.item(sku);
    if (!item) return unknownItem(sku);
    if (item.limitPerCustomer !== null && customer === undefined) {
      return refuse('invalid-request', `customer: is required, because "${sku}" has a limit per customer`, {
        sku,
      });
    }
    wants.push({ item, quantity });
  }

  for (const { item } of wants) {
    const closure = whyNotOnSale(item, nowMs);
    if (closure) return refuse('not-on-sale', `The sale of "${item.sku}" ${closure}`, { sku: item.sku });
  }
  for (const { item, quantity } of wants) {
    const { sku, limitPerCustomer } = item;
    if (limitPerCustomer === null || draft.tally(sku, customer ?? '') + quantity <= limitPerCustomer)
      continue;
    if (moreExpired.forCustomers) return undefined;
    return refuse('limit-exceeded', `"${sku}" is limited to ${limitPerCustomer} per customer`, { sku });
  }
  const short = wants.filter(({ item, quantity }) => quantity > item.available);
  if (short.length > 0) return insufficientStock(draft, short);

  const isHold = holdSeconds !== undefined;
  const order: Order = {
    id: orderId,
    status: isHold ? 'held' : 'confirmed',
    lines: [],
    customer,
    createdAt: draft.nowIso,
    expiresAt: isHold ? isoTime(nowMs + holdSeconds * 1000) : undefined,
    itemVersions: [],
  };
  for (const { item, quantity } of wants) {
    const movement: Movement = isHold
      ? { type: 'hold', orderId, available: -quantity, held: quantity }
      : { type: 'sell', orderId, available: -quantity, sold: quantity };
    const moved = draft.move(item, movement, customer);
    order.lines.push({ sku: item.sku, quantity, remaining: moved.available });
    order.itemVersions.push(moved.version);
  }
  draft.saveOrder(order);
  return { value: orderView(order), created: true };
}

export function confirmOrder(draft: Draft, order: Order): Outcome {
  if (order.status === 'confirmed') return { value: orderView(order) };
  if (order.status !== 'held') return cannot('confirmed', order);
  return change(draft, { ...order, status: 'confirmed' }, ({ quantity }) => ({
    type: 'confirm',
    held: -quantity,
    sold: quantity,
  }));
}

export function cancelOrder(draft: Draft, order: Order): Outcome {
  if (order.status === 'cancelled') return { value: orderView(order) };
  if (order.status === 'expired') return cannot('cancelled', order);
  const from = order.status === 'held' ? 'held' : 'sold';
  return change(draft, { ...order, status: 'cancelled' }, (line) => ({
    type: 'cancel',
    available: kept(line),
    [from]: -kept(line),
  }));
}

export function returnLines(draft: Draft, order: Order, lines: Line[]): Outcome {
  if (order.status !== 'confirmed') {
    return refuse(
      'invalid-transition',
      `Only a confirmed order takes returns, and this one is ${order.status}`,
    );
  }
  const returns = mergeLines(lines);
  for (const [sku, quantity] of returns) {
    const line = order.lines.find((candidate) => candidate.sku === sku);
    const returnable = line ? kept(line) : 0;
    if (quantity > returnable) {
      return refuse('invalid-transition', `The order has ${returnable} of "${sku}" left to return`, { sku });
    }
  }
  const updatedLines = order.lines.map((line) => {
    const quantity = returns.get(line.sku);
    return quantity ? { ...line, returned: (line.returned ?? 0) + quantity } : line;
  });
  return change(draft, { ...order, lines: updatedLines }, ({ sku }) => {
    const quantity = returns.get(sku);
    return quantity ? { type: 'return', available: quantity, sold: -quantity } : undefined;
  });
}

export const hasRunOut = (order: Order, nowMs: number): boolean =>
  order.status === 'held' && Date.parse(order.expiresAt ?? '') <= nowMs;

export function expireHolds(draft: Draft): void {
  const { orders, nowMs } = draft.snapshot;
  const expired = [...orders.values()].filter((order) => hasRunOut(order, nowMs));
  draft.expiredHolds = expired.length;
  // Sorted, so that the ledger does not depend on the order in which a store returns rows.
  for (const order of expired.sort((a, b) => (a.id < b.id ? -1 : 1))) {
    change(draft, { ...order, status: 'expired' }, ({ quantity }) => ({
      type: 'expire',
      available: quantity,
      held: -quantity,
    }));
  }
}

/** The units of a line that the customer still has. */
export const kept = (line: OrderLine): number => line.quantity - (line.returned ?? 0);

function change(draft: Draft, order: Order, movementOf: (line: OrderLine) => Movement | undefined): Outcome {
  const itemVersions = order.lines.map((line, index) => {
    const movement = movementOf(line);
    if (!movement) return order.itemVersions[index] as number;
    const item = draft.item(line.sku);
    if (!item) throw new Error(`Order ${order.id} names an item that is not in the store`);
    return draft.move(item, { ...movement, orderId: order.id }, order.customer).version;
  });
  draft.saveOrder({ ...order, itemVersions });
  return { value: orderView(order) };
}

const cannot = (goal: string, order: Order): Outcome =>
  order.status === 'expired'
    ? refuse('hold-expired', `The hold expired at ${order.expiresAt}`)
    : refuse('invalid-transition', `A ${order.status} order cannot be ${goal}`);

function mergeLines(lines: Line[]): Map<string, number> {
  const merged = new Map<string, number>();
  for (const { sku, quantity } of lines) merged.set(sku, (merged.get(sku) ?? 0) + quantity);
  return merged;
}

function whyNotOnSale({ paused, saleStartsAtMs, saleEndsAtMs }: Item, nowMs: number): string | undefined {
  if (paused) return 'is paused';
  if (saleStartsAtMs !== null && nowMs < saleStartsAtMs) return `starts at ${isoTime(saleStartsAtMs)}`;
  if (saleEndsAtMs !== null && nowMs >= saleEndsAtMs) return `ended at ${isoTime(saleEndsAtMs)}`;
  return undefined;
}
