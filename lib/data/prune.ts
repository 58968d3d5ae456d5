import { setTimeout as sleep } from 'node:timers/promises';
import { countPrunes, keptEntries, PRUNES, prunedScopes, readPruned } from '../stock/pruned.ts';
import { type Scope, type StoredEntry, type StoredOrder, unitsOf } from '../stock/records.ts';
import { allEntries, allEvents, allItems, allOrders } from '../stock/stores/scans.ts';
import { type Commit, commitOf, commitOrThrow, type StockStore, wanting } from '../stock/stores/store.ts';

// Every step is one guarded commit that leaves the books balanced, so a prune may stop anywhere, and a sale may go on.

export interface Pruning {
  store: StockStore;
  inventory: string;
  beforeMs: number;
  onRemoved(kind: 'orders' | 'entries' | 'events', count: number): void;
}

const ATTEMPTS = 20;
const RETRY_PAUSE_MS = 50;
const ITEMS_PER_COMMIT = 1000;

export async function prune(pruning: Pruning): Promise<void> {
  await pruneOrders(pruning);
  await pruneLedger(pruning);
  await pruneEvents(pruning);
}

/** `plan` is asked again whenever another writer got in the way. */
async function commitStep(
  { store, inventory }: Pruning,
  plan: (isRetry: boolean) => Promise<Commit> | Commit,
): Promise<Commit['writes']> {
  for (let attempt = 1; ; attempt++) {
    const [commit, prunes] = await Promise.all([plan(attempt > 1), countPrunes(store, inventory)]);
    commit.expect.tallies.set(PRUNES, prunes);
    commit.writes.tallies.set(PRUNES, prunes + 1);
    if (attempt === ATTEMPTS) return commitOrThrow(store, inventory, commit).then(() => commit.writes);
    if ((await store.commit(inventory, commit)) === 'committed') return commit.writes;
    await sleep(RETRY_PAUSE_MS * Math.random());
  }
}

async function pruneOrders(pruning: Pruning): Promise<void> {
  const { store, inventory, beforeMs, onRemoved } = pruning;
  const isFinished = (order?: StoredOrder): order is StoredOrder =>
    order !== undefined && order.status !== 'held' && Date.parse(order.createdAt) < beforeMs;
  async function readAgain(orders: StoredOrder[]): Promise<StoredOrder[]> {
    const ids = new Set(orders.map(({ id }) => id));
    return [...(await store.read(inventory, wanting({ orders: ids }))).orders.values()].filter(isFinished);
  }
  for await (const page of allOrders(store, inventory)) {
    for (const orders of inCommits(page.filter(isFinished))) {
      const { removedOrders = [] } = await commitStep(pruning, async (isRetry) =>
        removalOf(pruning, isRetry ? await readAgain(orders) : orders),
      );
      onRemoved('orders', removedOrders.length);
    }
  }
}

function* inCommits(orders: StoredOrder[]): Generator<StoredOrder[]> {
  const skus = new Set<string>();
  let from = 0;
  for (const [index, order] of orders.entries()) {
    for (const sku of unitsOf(order).keys()) skus.add(sku);
    if (skus.size < ITEMS_PER_COMMIT && index < orders.length - 1) continue;
    yield orders.slice(from, index + 1);
    from = index + 1;
    skus.clear();
  }
}

/** Customers' tallies stay as they are, so that limits go on counting these orders. */
async function removalOf({ store, inventory }: Pruning, orders: StoredOrder[]): Promise<Commit> {
  const added = new Map<Scope, number>();
  for (const order of orders.filter(({ status }) => status === 'confirmed')) {
    for (const [sku, units] of unitsOf(order)) {
      const { sold, soldToCustomers } = prunedScopes(sku);
      for (const scope of order.customer === undefined ? [sold] : [sold, soldToCustomers])
        added.set(scope, (added.get(scope) ?? 0) + units);
    }
  }
  const { tallies } = await store.read(inventory, wanting({ tallies: new Set(added.keys()) }));
  const commit = commitOf(
    { removedOrders: orders },
    { orders: new Map(orders.map(({ id, version }) => [id, version])) },
  );
  for (const [scope, units] of added) {
    commit.expect.tallies.set(scope, tallies.get(scope) ?? 0);
    commit.writes.tallies.set(scope, (tallies.get(scope) ?? 0) + units);
  }
  return commit;
}

/** An item's old entries become one that carries their sum, so its ledger still adds up to its counts. */
async function pruneLedger(pruning: Pruning): Promise<void> {
  const { store, inventory, beforeMs, onRemoved } = pruning;
  for await (const items of allItems(store, inventory)) {
    const pruned = await readPruned(
      store,
      inventory,
      items.map(({ sku }) => sku),
    );
    const ranges = items
      .map((item) => keptEntries(item, pruned(item.sku)))
      .filter(({ from, to }) => from < to);
    const firstVersions = new Map(ranges.map(({ sku, from }) => [sku, from]));
    /** For each item, an unbroken run of old entries from its first. */
    const runs = new Map<string, StoredEntry[]>();

    for await (const entries of allEntries(store, inventory, ranges)) {
      for (const entry of entries) {
        const run = runs.get(entry.sku) ?? [];
        const next = run[0] ? run[0].version + run.length : firstVersions.get(entry.sku);
        if (entry.version === next && entry.at < beforeMs)
          runs.set(entry.sku, run).get(entry.sku)?.push(entry);
      }
      const commit = commitOf({
        removedEntries: [...runs.values()].filter(({ length }) => length > 1).flat(),
      });
      for (const [sku, run] of runs) {
        if (run.length === 1) continue;
        const [first, carried] = [run[0] as StoredEntry, carriedOver(run)];
        commit.expect.tallies.set(
          prunedScopes(sku).carriedVersion,
          first.type === 'carried' ? first.version : 0,
        );
        commit.writes.tallies.set(prunedScopes(sku).carriedVersion, carried.version);
        commit.writes.ledger.push(carried);
        runs.set(sku, [carried]);
      }
      if (commit.writes.ledger.length === 0) continue;
      const { removedEntries = [], ledger } = await commitStep(pruning, () => commit);
      onRemoved('entries', removedEntries.length - ledger.length);
    }
  }
}

const carriedOver = (run: StoredEntry[]): StoredEntry =>
  run.reduce((sum, entry) => ({
    ...entry,
    type: 'carried',
    availableDelta: sum.availableDelta + entry.availableDelta,
    heldDelta: sum.heldDelta + entry.heldDelta,
    soldDelta: sum.soldDelta + entry.soldDelta,
    orderId: null,
    reason: null,
  }));

async function pruneEvents(pruning: Pruning): Promise<void> {
  for await (const batches of allEvents(pruning.store, pruning.inventory)) {
    const firstKept = batches.findIndex(({ atMs }) => atMs >= pruning.beforeMs);
    const removedEvents = firstKept < 0 ? batches : batches.slice(0, firstKept);
    if (removedEvents.length > 0) await commitStep(pruning, () => commitOf({ removedEvents }));
    for (const { changes } of removedEvents) pruning.onRemoved('events', changes.length);
    if (firstKept >= 0) return;
  }
}
