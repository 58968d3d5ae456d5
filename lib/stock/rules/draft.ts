import {
  ALL,
  type Counts,
  type Item,
  type LedgerEntry,
  type Order,
  type Receipt,
  type Scope,
  scopeOf,
} from '../model.ts';
import type { Changes, HoldKey, Snapshot } from '../store.ts';
import { isoTime } from '../views.ts';

export type Movement = Pick<LedgerEntry, 'type'> & Partial<Counts & Pick<LedgerEntry, 'orderId' | 'reason'>>;

/** A snapshot with a group's changes so far laid over it. The snapshot itself is never touched. */
export class Draft {
  readonly snapshot: Snapshot;
  readonly nowIso: string;
  /** How many holds had run out when the group began. */
  expiredHolds = 0;
  readonly #items = new Map<string, Item>();
  readonly #orders = new Map<string, Order>();
  readonly #tallies = new Map<Scope, number>();
  readonly #receipts = new Map<string, Receipt>();
  readonly #ledger: LedgerEntry[] = [];

  constructor(snapshot: Snapshot) {
    this.snapshot = snapshot;
    this.nowIso = isoTime(snapshot.nowMs);
  }

  item(sku: string): Item | undefined {
    return this.#items.get(sku) ?? this.snapshot.items.get(sku);
  }

  order(id: string): Order | undefined {
    return this.#orders.get(id) ?? this.snapshot.orders.get(id);
  }

  tally(sku: string, customer: string): number {
    const scope = scopeOf(sku, customer);
    return this.#tallies.get(scope) ?? this.snapshot.tallies.get(scope) ?? 0;
  }

  receipt(key: string): Receipt | undefined {
    return this.#receipts.get(key) ?? this.snapshot.receipts.get(key);
  }

  /** The only way to change an item, so that its counts, version, ledger and tallies move together. */
  move(item: Item, movement: Movement, customer?: string): Item {
    const { type, available = 0, held = 0, sold = 0, orderId = null, reason = null } = movement;
    const { sku } = item;
    const version = item.version + 1;
    const moved = {
      ...item,
      version,
      available: item.available + available,
      held: item.held + held,
      sold: item.sold + sold,
    };
    this.#items.set(sku, moved);
    this.#ledger.push({
      sku,
      version,
      atMs: this.snapshot.nowMs,
      type,
      available,
      held,
      sold,
      orderId,
      reason,
    });
    if (customer !== undefined && held + sold !== 0) {
      this.#tallies.set(scopeOf(sku, customer), this.tally(sku, customer) + held + sold);
    }
    return moved;
  }

  saveOrder(order: Order): void {
    this.#orders.set(order.id, order);
  }

  saveReceipt(key: string, receipt: Receipt): void {
    this.#receipts.set(key, receipt);
  }

  changes(): Changes {
    const { items, orders } = this.snapshot;
    const touchedOrders = [...this.#orders.values()];
    const newOrders = touchedOrders.filter(({ id }) => !orders.has(id));
    const changedOrders = touchedOrders.filter(({ id }) => orders.has(id));
    return {
      items: [...this.#items.values()]
        .sort((a, b) => (a.sku < b.sku ? -1 : 1))
        .map((item) => ({ item, previousVersion: items.get(item.sku)?.version ?? 0 })),
      newOrders,
      changedOrders,
      tallies: [...this.#tallies],
      addedHolds: newOrders.filter(({ status }) => status === 'held').flatMap(holdKeys),
      removedHolds: changedOrders.filter(({ id }) => orders.get(id)?.status === 'held').flatMap(holdKeys),
      ledger: this.#ledger,
      receipts: [...this.#receipts],
    };
  }
}

/** A hold is filed under everything that may need it gone: the reaper, each SKU, and each tally. */
function holdKeys({ id, lines, customer, expiresAt = '' }: Order): HoldKey[] {
  const customers = customer === undefined ? [ALL] : [ALL, customer];
  const scopes = [
    scopeOf(ALL, ALL),
    ...lines.flatMap(({ sku }) => customers.map((who) => scopeOf(sku, who))),
  ];
  const expiresAtMs = Date.parse(expiresAt);
  return scopes.map((scope) => ({ scope, expiresAtMs, orderId: id }));
}
