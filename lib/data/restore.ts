import { randomUUID } from 'node:crypto';
import { ROW_COST } from '../stock/draft.ts';
import { inventoryClosed } from '../stock/errors.ts';
import { holdKeys } from '../stock/records.ts';
import { type Commit, commitOf, commitOrThrow, type StockStore } from '../stock/stores/store.ts';
import { type DumpRecord, type Header, readDump } from './dump-file.ts';
import { InventoryError } from './inventory.ts';

/** About how many bytes one commit writes. */
const COMMIT_BYTES = 1_000_000;
const TASK = 'restore';

/**
 * Fills an empty inventory from a dump that has been checked. The inventory is closed to all other writers until
 * it is whole, so a restore that finds it closed by another starts afresh.
 */
export async function restore(
  store: StockStore,
  inventory: string,
  { file, header }: { file: string; header: Header },
  onProgress: (bytes: number) => void,
): Promise<void> {
  const task = `${TASK} ${randomUUID()}`;
  await claim(store, inventory, task, header);
  for await (const _ of store.erase(inventory, task));

  let [commit, bytes] = [commitOf({}, { task }), 0];
  let written = Promise.resolve();
  /** The next commit is put together while this one is written. */
  async function flush(): Promise<void> {
    await written;
    written = commitOrThrow(store, inventory, commit);
    written.catch(() => {});
    [commit, bytes] = [commitOf({}, { task }), 0];
  }
  await readDump(file, onProgress, (line) => {
    bytes += Buffer.byteLength(line) + ROW_COST + add(commit.writes, JSON.parse(line), header, inventory);
    return bytes >= COMMIT_BYTES ? flush() : undefined;
  });
  await flush();
  await written;

  const state = await store.state(inventory);
  if (!(await store.replaceState(inventory, { task }, { ...state, task: '' }))) throw inventoryClosed();
}

async function claim(store: StockStore, inventory: string, task: string, header: Header): Promise<void> {
  const state = await store.state(inventory);
  const isFree = state.task
    ? state.task.startsWith(TASK)
    : (await store.items(inventory, '', 1)).length === 0;
  const closed = { events: header.prunedEvents, orders: header.ordersPlaced, task };
  if (isFree && (await store.replaceState(inventory, state, closed))) return;
  throw new InventoryError(
    `The inventory ${JSON.stringify(inventory)} has items, or the history of deleted ones. Restore into another with --inventory, or run delete-inventory first.`,
  );
}

/** Returns the size of the rows that follow from the record. */
function add(
  writes: Commit['writes'],
  [kind, record]: DumpRecord,
  header: Header,
  inventory: string,
): number {
  if (kind === 'item') writes.items.push(record);
  else if (kind === 'entry') writes.ledger.push(record);
  else if (kind === 'tally') writes.tallies.set(...record);
  else if (kind === 'events') writes.events.push(record);
  else if (kind === 'receipt') {
    const [key, { inventory: madeIn = header.inventory, ...receipt }] = record;
    writes.receipts.set(key, madeIn === inventory ? receipt : { ...receipt, inventory: madeIn });
  } else {
    const keys = holdKeys(record);
    writes.orders.push(record);
    writes.addedHolds.push(...keys);
    return keys.reduce((sum, { scope }) => sum + Buffer.byteLength(scope) + ROW_COST, 0);
  }
  return 0;
}
