import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { COMMIT_WINDOW_MS } from '../stock/draft.ts';
import { inventoryClosed } from '../stock/errors.ts';
import { BLANK_STATE, type StockStore } from '../stock/stores/store.ts';

/** A decision that rests on a note may come a little later than one that rests on a load. */
const LAST_COMMIT_MS = COMMIT_WINDOW_MS + 500;

/** The inventory is closed to all other writers until it is gone. */
export async function deleteInventory(
  store: StockStore,
  inventory: string,
  onProgress: (records: number) => void,
): Promise<void> {
  const task = `delete ${randomUUID()}`;
  await store.replaceState(inventory, {}, { ...BLANK_STATE, task });
  for await (const records of store.erase(inventory, task)) onProgress(records);
  // New items repeat the old ones' versions, so the guard could not tell a commit that is still on its way.
  await sleep(LAST_COMMIT_MS);
  if (!(await store.replaceState(inventory, { task }, BLANK_STATE))) throw inventoryClosed();
}
