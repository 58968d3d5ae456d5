import { inventoryClosed } from '../stock/errors.ts';
import { numberBefore } from '../stock/feed.ts';
import { keptEntries, readPruned } from '../stock/pruned.ts';
import { allEntries, allEvents, allItems, allOrders } from '../stock/stores/scans.ts';
import type { StockStore, StoreReads } from '../stock/stores/store.ts';
import { type DumpRecord, dumpEncoder } from './dump-file.ts';

const CHANGED =
  'The inventory changed during the dump, and Redis has no snapshots. Dump it while it takes no requests, or from a copy of the server';

/** Writes one inventory as it was at one moment, or rejects before the file's last line. */
export async function dump(
  store: StockStore,
  inventory: string,
  write: (text: string) => Promise<unknown>,
  onProgress: (records: number) => void,
): Promise<void> {
  const encoder = dumpEncoder();
  const isConsistent = await store.atOneMoment(inventory, async (reads) => {
    const { events, orders, task } = await reads.state(inventory);
    if (task) throw inventoryClosed();
    const [oldest] = await reads.events(inventory, 1, 1);
    const prunedEvents = oldest ? numberBefore(oldest) : events;
    await write(encoder.header({ inventory, prunedEvents, ordersPlaced: orders }));
    for await (const records of recordsOf(reads, inventory)) {
      await write(encoder.records(records));
      onProgress(records.length);
    }
  });
  if (!isConsistent) throw new Error(CHANGED);
  await write(encoder.end());
}

/** The index of holds follows from the orders. Items go last, so that a restore shows none before their history. */
async function* recordsOf(reads: StoreReads, inventory: string): AsyncGenerator<DumpRecord[]> {
  for await (const orders of allOrders(reads, inventory)) yield orders.map((order) => ['order', order]);
  for await (const items of allItems(reads, inventory)) {
    const pruned = await readPruned(
      reads,
      inventory,
      items.map(({ sku }) => sku),
    );
    const ranges = items.map((item) => keptEntries(item, pruned(item.sku)));
    for await (const entries of allEntries(reads, inventory, ranges))
      yield entries.map((entry) => ['entry', entry]);
  }
  for await (const tallies of reads.tallies(inventory)) yield tallies.map((tally) => ['tally', tally]);
  for await (const receipts of reads.receipts(inventory))
    yield receipts.map((receipt) => ['receipt', receipt]);
  for await (const batches of allEvents(reads, inventory))
    yield batches.map(({ atMs, changes }) => ['events', { atMs, changes }]);
  for await (const items of allItems(reads, inventory)) yield items.map((item) => ['item', item]);
}
