import type { Reads } from './command.ts';
import { ROW_COST } from './draft.ts';
import { type Job, readsOf } from './job.ts';
import { type Scope, scopeOf, unitsOf } from './records.ts';
import { type Snapshot, type Wanted, type Writer, wanting } from './stores/store.ts';
import { reachedBy, takesIn } from './takes.ts';

/** One request to the store stops taking on more once its keys cost this much. */
const LOAD_BUDGET = 500_000;
/** About how many order lines one request may bring. */
const LINES_PER_LOAD = 4000;
const MAX_ORDERS = 500;

/** The keys for one request, without those that an earlier one brought. */
class Request {
  readonly wanted: Wanted = wanting();
  cost = 0;
  readonly #known?: Snapshot;
  readonly #maxOrders: number;

  constructor(maxOrders: number, known?: Snapshot) {
    this.#maxOrders = maxOrders;
    this.#known = known;
  }

  get isFull(): boolean {
    return this.cost >= LOAD_BUDGET || this.wanted.orders.size >= this.#maxOrders;
  }

  add({ skus = [], reach, customers = [], orderIds = [] }: Reads): void {
    const known = this.#known;
    for (const id of orderIds) this.want('orders', id);
    const owners = customers.concat(orderIds.flatMap((id) => known?.orders.get(id)?.customer ?? []));
    for (const sku of reach && known ? reachedBy(skus, takesIn(known.items), reach) : skus) {
      this.want('items', sku);
      for (const customer of owners) this.want('tallies', scopeOf(sku, customer));
    }
  }

  want(kind: 'items' | 'orders' | 'tallies' | 'receipts', key: string): void {
    if (this.wanted[kind].has(key as Scope) || this.#known?.[kind].has(key as Scope)) return;
    this.wanted[kind].add(key as Scope);
    this.cost += ROW_COST + key.length;
  }
}

/** Loads what the first of some jobs read, for as many of them as a commit is likely to have room for. */
export class Loader {
  /** An order's size is known only once it is loaded, so the last ones say how many to ask for. */
  #maxOrders = 100;

  /** With `scopes`, it loads only the first job and the expired holds there, so that nothing crowds them out. */
  async load(
    writer: Writer,
    jobs: Job[],
    scopes: Scope[],
  ): Promise<{ snapshot: Snapshot; searched: Set<Scope> }> {
    const { inventory } = jobs[0] as Job;
    const first = new Request(this.#maxOrders);
    const searched = first.wanted.expiredHolds;
    const reaching: Reads[] = [];
    for (const job of scopes.length > 0 ? jobs.slice(0, 1) : jobs) {
      if (first.isFull) break;
      const reads = readsOf(job);
      first.add(reads);
      if (reads.reach) reaching.push(reads);
      if (job.receipt) first.want('receipts', job.receipt.key);
      if (scopes.length === 0) for (const scope of reads.expiredHolds ?? []) searched.add(scope);
    }
    for (const scope of scopes.length > 0 ? scopes : Array.from(first.wanted.items, (sku) => scopeOf(sku)))
      searched.add(scope);

    // The index of holds leads to orders, orders to items, and items to those that they take. The guard makes it safe
    // to read them apart.
    const snapshot = await writer.load(inventory, first.wanted);
    for (let latest = snapshot; ; ) {
      const next = this.#follow(latest, snapshot, reaching);
      if (next.cost === 0) return { snapshot, searched };
      // Under `scopes`, other expired holds would crowd out those that are needed.
      if (scopes.length > 0) next.wanted.expiredHolds.clear();
      latest = await writer.load(inventory, next.wanted);
      for (const scope of next.wanted.expiredHolds) searched.add(scope);
      snapshot.expiredHolds = snapshot.expiredHolds.concat(latest.expiredHolds);
      snapshot.nowMs = Math.max(snapshot.nowMs, latest.nowMs);
      for (const [sku, item] of latest.items) snapshot.items.set(sku, item);
      for (const [id, order] of latest.orders) snapshot.orders.set(id, order);
      for (const [scope, tally] of latest.tallies) snapshot.tallies.set(scope, tally);
    }
  }

  /** Cuts from `reaching` the reads that it has no room for. */
  #follow(latest: Snapshot, known: Snapshot, reaching: Reads[]): Request {
    const orders = [...latest.orders.values()].flatMap((order) =>
      order ? { skus: [...unitsOf(order).keys()], orderIds: [order.id] } : [],
    );
    if (orders.length > 0) {
      const linesPerOrder = orders.reduce((sum, { skus }) => sum + skus.length, 0) / orders.length;
      this.#maxOrders = Math.min(MAX_ORDERS, Math.ceil(LINES_PER_LOAD / linesPerOrder));
    }
    const next = new Request(this.#maxOrders, known);
    if (orders.length > 0 || [...latest.items.values()].some((item) => item?.takes.length)) {
      for (const [index, reads] of reaching.entries()) {
        if (next.isFull) reaching.length = index;
        else next.add(reads);
      }
      for (const sku of next.wanted.items) next.wanted.expiredHolds.add(scopeOf(sku));
    }
    for (const [index, reads] of orders.entries()) if (index === 0 || !next.isFull) next.add(reads);
    for (const { orderId } of latest.expiredHolds) {
      if (next.wanted.orders.size < this.#maxOrders) next.want('orders', orderId);
    }
    return next;
  }
}
