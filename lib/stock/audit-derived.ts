import { crc32 } from 'node:zlib';
import {
  type HoldKey,
  holdKeys,
  isCustomer,
  type Scope,
  type StoredOrder,
  scopeOf,
  splitScope,
  unitsOf,
  versionsOf,
} from './records.ts';
import { allOrders } from './stores/scans.ts';
import { SCAN_PAGE, type StockStore, wanting } from './stores/store.ts';

/** The tallies whose hash leaves this remainder. */
type Share = { modulus: number; remainder: number };

const isIn = ({ modulus, remainder }: Share, scope: Scope): boolean =>
  modulus === 1 || crc32(scope) % modulus === remainder;

const checksumOf = ({ scope, expiresAtMs }: HoldKey): number => crc32(`${scope} ${expiresAtMs}`);

/** The part of an audit that holds the tallies and the index of holds against the orders that they follow from. */
export class DerivedRecords {
  readonly #store: StockStore;
  readonly #inventory: string;
  readonly #tallies = new Map<Scope, number>();
  readonly #maxTallies: number;
  /** When the tallies are too many to keep in memory, the first share is compared now and the others after it. */
  readonly #shares: Share[] = [{ modulus: 1, remainder: 0 }];
  readonly #wrongTallies = new Map<Scope, { stored: number; expected: number }>();
  /** By order. Its keys are added to `balance`, and those in the index taken away. */
  readonly #holds = new Map<string, { sku: string; balance: number }>();
  /** By item, what pruned orders left in tallies, less what has been found there. Whose it is, is not kept. */
  readonly #prunedUnits = new Map<string, number>();
  readonly #changedOrders = new Set<string>();

  constructor(store: StockStore, inventory: string, maxTallies = 600_000) {
    this.#maxTallies = maxTallies;
    this.#store = store;
    this.#inventory = inventory;
  }

  expect(order: StoredOrder): void {
    for (const key of holdKeys(order)) this.#addHold(key, 1);
    this.#expectTallies(order);
  }

  expectPruned(sku: string, units: number): void {
    if (units > 0) this.#prunedUnits.set(sku, units);
  }

  /** Comes after every order was expected. */
  async compare(): Promise<void> {
    for await (const keys of this.#store.holds(this.#inventory))
      for (const key of keys) this.#addHold(key, -1);
    await this.#compareTallies();
    while (this.#shares.length > 0) {
      for await (const orders of allOrders(this.#store, this.#inventory))
        for (const order of orders) this.#expectTallies(order);
      await this.#compareTallies();
    }
  }

  /** The order changed during the audit, so its records were read at different moments. */
  excuse(orderId: string, sku: string): void {
    this.#prunedUnits.delete(sku);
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
      ...[...this.#prunedUnits]
        .filter(([, units]) => units !== 0)
        .map(([sku, units]) => ({ sku, problem: `its customers' tallies are off by ${-units} in all` })),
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

  #expectTallies(order: StoredOrder): void {
    if (order.customer === undefined || (order.status !== 'held' && order.status !== 'confirmed')) return;
    const share = this.#shares[0] as Share;
    for (const [sku, units] of unitsOf(order)) {
      const scope = scopeOf(sku, order.customer);
      if (isIn(share, scope)) this.#tallies.set(scope, (this.#tallies.get(scope) ?? 0) + units);
    }
    if (this.#tallies.size <= this.#maxTallies) return;
    this.#shares.push({ modulus: 2 * share.modulus, remainder: share.remainder + share.modulus });
    share.modulus *= 2;
    for (const scope of this.#tallies.keys()) if (!isIn(share, scope)) this.#tallies.delete(scope);
  }

  async #compareTallies(): Promise<void> {
    const share = this.#shares.shift() as Share;
    for await (const tallies of this.#store.tallies(this.#inventory)) {
      for (const [scope, stored] of tallies)
        if (isIn(share, scope) && isCustomer(splitScope(scope)[1])) this.#compareTally(scope, stored);
    }
    for (const scope of this.#tallies.keys()) this.#compareTally(scope, 0);
  }

  #compareTally(scope: Scope, stored: number): void {
    const expected = this.#tallies.get(scope) ?? 0;
    this.#tallies.delete(scope);
    if (stored === expected) return;
    const [sku] = splitScope(scope);
    const pruned = this.#prunedUnits.get(sku);
    if (pruned === undefined || stored < expected) this.#wrongTallies.set(scope, { stored, expected });
    else this.#prunedUnits.set(sku, pruned - (stored - expected));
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
