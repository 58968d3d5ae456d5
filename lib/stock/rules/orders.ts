import * as v from 'valibot';
import type { Reads } from '../command.ts';
import type { Draft } from '../draft.ts';
import { refusal, type StockError } from '../errors.ts';
import {
  type Contents,
  isoTime,
  type Order,
  orderView,
  type StoredOrder,
  unitsOf,
  versionsOf,
} from '../records.ts';
import { sellable } from '../takes.ts';
import { text, wholeNumber } from '../text.ts';
import { type CartLine, cartLines, fillCart } from './cart.ts';

// What the commands on orders share.

export const MAX_HOLD_SECONDS = 86_400;
export const ttlField = wholeNumber(1, MAX_HOLD_SECONDS);
export const ownerFields = { customer: v.optional(text(255)), reference: v.optional(text(255)) };
export const cartFields = { lines: cartLines, ...ownerFields };

interface Cart extends Pick<Order, 'customer' | 'reference'> {
  lines: CartLine[];
  /** Makes it a hold. */
  ttlSeconds?: number;
}

export const readsOfOrder = ({ id }: { id: string }): Reads => ({ orderIds: [id] });

export function placeOrder(
  draft: Draft,
  { lines, customer, reference, ttlSeconds }: Cart,
  id: string,
): Order {
  const isHold = ttlSeconds !== undefined;
  const order: StoredOrder = {
    version: 0,
    id,
    status: isHold ? 'held' : 'confirmed',
    lines: [],
    customer,
    reference,
    createdAt: draft.nowIso,
    expiresAt: isHold ? isoTime(draft.nowMs + ttlSeconds * 1000) : undefined,
    itemVersions: [],
  };
  return changeOrder(draft, order, isHold ? 'hold' : 'sell', fillCart(draft, lines, customer));
}

/** For each way in which an order moves stock, what the feed calls it. */
const EVENT_TYPES = {
  hold: 'order.held',
  sell: 'order.confirmed',
  confirm: 'order.confirmed',
  reacquire: 'order.confirmed',
  amend: 'order.amended',
  cancel: 'order.cancelled',
  expire: 'order.expired',
  return: 'order.returned',
  'write-off': 'order.returned',
} as const;

const NO_UNITS = new Map<string, number>();

/** The units of each item that an order with this status holds, and that it has bought. */
function positionOf(
  status: Order['status'] | undefined,
  units: Map<string, number>,
): Record<'held' | 'sold', Map<string, number>> {
  return { held: status === 'held' ? units : NO_UNITS, sold: status === 'confirmed' ? units : NO_UNITS };
}

/** Saves `order`, with `contents` as its new lines, and moves each item by the difference to the stored order. */
export function changeOrder(
  draft: Draft,
  order: StoredOrder,
  type: keyof typeof EVENT_TYPES,
  contents?: Contents,
): Order {
  const stored = order.version > 0 ? draft.findOrder(order.id) : undefined;
  const [unitsBefore, unitsAfter] = [stored ? unitsOf(stored) : NO_UNITS, unitsOf(contents ?? order)];
  const [before, after] = [positionOf(stored?.status, unitsBefore), positionOf(order.status, unitsAfter)];
  const versions = stored ? versionsOf(stored) : new Map<string, number>();

  for (const sku of new Set([...unitsAfter.keys(), ...unitsBefore.keys()])) {
    const held = (after.held.get(sku) ?? 0) - (before.held.get(sku) ?? 0);
    const sold = (after.sold.get(sku) ?? 0) - (before.sold.get(sku) ?? 0);
    if (sold === 0 && (type === 'return' || type === 'write-off')) continue;
    const item = draft.itemEvenIfDeleted(sku);
    if (!item) throw new Error(`Order ${order.id} names an item that is not in the store`);
    const available = item.unlimited || item.deleted || type === 'write-off' ? 0 : 0 - held - sold;
    versions.set(
      sku,
      draft.move(item, { type, available, held, sold, orderId: order.id }, order.customer).version,
    );
  }

  const { parts } = contents ?? order;
  const lines =
    contents?.lines.map(({ sku, quantity }, index) => {
      const remaining = sellable(sku, parts?.[index] ?? [], (each) => draft.item(each));
      return { sku, quantity, remaining };
    }) ?? order.lines;
  const itemVersions = lines.map(({ sku }) => versions.get(sku) as number);
  for (const { sku } of lines) versions.delete(sku);
  const changed = {
    ...order,
    lines,
    parts,
    itemVersions,
    otherVersions: versions.size > 0 ? [...versions] : undefined,
  };
  draft.saveOrder(changed, EVENT_TYPES[type]);
  return orderView(changed);
}

export const holdExpired = ({ expiresAt }: Order): StockError =>
  refusal('hold-expired', `The hold expired at ${expiresAt}`);
