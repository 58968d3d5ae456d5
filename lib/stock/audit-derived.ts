import { crc32 } from 'node:zlib';
import {
  type HoldKey,
  holdKeys,
  type Scope,
  type StoredOrder,
  scopeOf,
  splitScope,
  unitsOf,
  versionsOf,
} from './records.ts';
import { CHAIN_TALLIES } from './rules/retake.ts';
import { SCAN_PAGE, type StockStore, wanting } from './stores/store.ts';

/** A scan may show a tally twice. */
const COMPARED = Number.NaN;

const checksumOf = ({ scope, expiresAtMs }: HoldKey): number => crc32(`${scope} ${expiresAtMs}`);

/** The part of an audit that holds the tallies and the index of holds against the orders that they follow from. */
export class DerivedRecords {
  readonly #store: StockStore;
  readonly #inventory: string;
  readonly #tallies = new Map<Scope, number>();
  readonly #wrongTallies = new Map<Scope, { stored: number; expected: number }>();
  /** By order. Its keys are added to `balance`, and those in the index taken away. */
  readonly #holds = new Map<string, { sku: string; balance: number }>();
  readonly #changedOrders = new Set<string>();

  constructor(store: StockStore, inventory: string) {
    this.#store = store;
    this.#inventory = inventory;
  }

  expect(order: StoredOrder): void {
    for (const key of holdKeys(order)) this.#addHold(key, 1);
    if (order.customer === undefined || (order.status !== 'held' && order.status !== 'confirmed')) return;
    for (const [sku, units] of unitsOf(order)) {
      const scope = scopeOf(sku, order.customer);
      this.#tallies.set(scope, (this.#tallies.get(scope) ?? 0) + units);
    }
  }

  /** Comes after every order was expected. */
  async compare(): Promise<void> {
    for await (const keys of this.#store.holds(this.#inventory))
      for (const key of keys) this.#addHold(key, -1);
    for await (const tallies of this.#store.tallies(this.#inventory)) {
      for (const [scope, stored] of tallies) {
        if (!CHAIN_TALLIES.includes(splitScope(scope)[1])) this.#compareTally(scope, stored);
      }
    }
    for (const scope of this.#tallies.keys()) this.#compareTally(scope, 0);
    this.#tallies.clear();
  }

  /** The order changed during the audit, so its records were read at different moments. */
  excuse(orderId: string): void {
    this.#changedOrders.add(orderId);
  }

  async drifts(): Promise<{ sku: string; problem: string }[]> {
    await this.#excuseChangedTallies();
    const wrongHolds = [...this.#holds].filter(
      ([id, { balance }]) => balance !== 0 && !this.#changedOrders.has(id),
    );
    return [
      ...Array.from(this.#wrongTallies, ([scope, { stored, expected }]) => {
        const [sku, customer] = splitScope(scope);
        return {
          sku,
          problem: `the tally of ${JSON.stringify(customer)} is ${stored}, but ${expected} by the orders`,
        };
      }),
      ...wrongHolds.map(([id, { sku }]) => ({
        sku,
        problem: `the index of holds is wrong about order ${id}`,
      })),
    ];
  }

  #addHold(key: HoldKey, sign: 1 | -1): void {
    const hold = this.#holds.get(key.orderId) ?? { sku: '', balance: 0 };
    hold.sku ||= splitScope(key.scope)[0];
    hold.balance += sign * checksumOf(key);
    this.#holds.set(key.orderId, hold);
  }

  #compareTally(scope: Scope, stored: number): void {
    const expected = this.#tallies.get(scope) ?? 0;
    if (Object.is(expected, COMPARED)) return;
    if (stored !== expected) this.#wrongTallies.set(scope, { stored, expected });
    if (expected !== 0) this.#tallies.set(scope, COMPARED);
  }

  async #excuseChangedTallies(): Promise<void> {
    const ids = [...this.#changedOrders];
    while (ids.length > 0 && this.#wrongTallies.size > 0) {
      const { orders } = await this.#store.read(
        this.#inventory,
        wanting({ orders: new Set(ids.splice(-SCAN_PAGE)) }),
      );
      for (const order of orders.values()) {
        for (const sku of order ? versionsOf(order).keys() : [])
          this.#wrongTallies.delete(scopeOf(sku, order?.customer));
      }
    }
  }
}
