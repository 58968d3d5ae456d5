import type { Reads } from './command.ts';
import { ROW_COST } from './draft.ts';
import { type Job, readsOf } from './job.ts';
import { type Scope, scopeOf } from './records.ts';
import { type Snapshot, type Wanted, type Writer, wanting } from './stores/store.ts';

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

  add({ skus = [], customer, orderIds = [] }: Reads): void {
    for (const id of orderIds) this.want('orders', id);
    for (const sku of skus) {
      this.want('items', sku);
      if (customer !== undefined) this.want('tallies', scopeOf(sku, customer));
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
    for (const job of scopes.length > 0 ? jobs.slice(0, 1) : jobs) {
      if (first.isFull) break;
      const reads = readsOf(job);
      first.add(reads);
      if (job.receipt) first.want('receipts', job.receipt.key);
      if (scopes.length === 0) for (const scope of reads.expiredHolds ?? []) searched.add(scope);
    }
    for (const scope of scopes.length > 0 ? scopes : Array.from(first.wanted.items, (sku) => scopeOf(sku)))
      searched.add(scope);

    // The index of holds leads to orders, and orders lead to items. The guard makes it safe to read them apart.
    const snapshot = await writer.load(inventory, first.wanted);
    for (let latest = snapshot; ; ) {
      const next = this.#follow(latest, snapshot);
      if (next.cost === 0) return { snapshot, searched };
      latest = await writer.load(inventory, next.wanted);
      snapshot.nowMs = Math.max(snapshot.nowMs, latest.nowMs);
      for (const [sku, item] of latest.items) snapshot.items.set(sku, item);
      for (const [id, order] of latest.orders) snapshot.orders.set(id, order);
      for (const [scope, tally] of latest.tallies) snapshot.tallies.set(scope, tally);
    }
  }

  #follow(latest: Snapshot, known: Snapshot): Request {
    const orders = [...latest.orders.values()].filter((order) => order !== undefined);
    if (orders.length > 0) {
      const linesPerOrder = orders.reduce((sum, { lines }) => sum + lines.length, 0) / orders.length;
      this.#maxOrders = Math.min(MAX_ORDERS, Math.ceil(LINES_PER_LOAD / linesPerOrder));
    }
    const next = new Request(this.#maxOrders, known);
    for (const { lines, customer } of orders)
      if (!next.isFull) next.add({ skus: lines.map(({ sku }) => sku), customer });
    for (const { orderId } of latest.expiredHolds) {
      if (next.wanted.orders.size < this.#maxOrders) next.want('orders', orderId);
    }
    return next;
  }
}
