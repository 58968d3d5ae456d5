import { nowMs } from '../clock.ts';
import type { LockBackend } from '../lock/backend.ts';
import { ALL } from './model.ts';
import { releaseExpired, type Stock } from './reads.ts';
import { describe } from './store.ts';

export interface ReapReport {
  locks: number;
  waiters: number;
  holds: number;
  receipts: number;
  /** False when time ran out or a step failed. The next run carries on. */
  done: boolean;
  errors: string[];
}

/** An hour more than the 24 that the API promises. */
export const RECEIPT_TTL_MS = 25 * 3600_000;
const LOCK_BATCH = 1000;
const RECEIPT_BATCH = 5000;

/** Housekeeping in bounded batches. No guarantee depends on it, so a step that fails does not stop the others. */
export async function reap(stock: Stock, backends: LockBackend[], untilMs: number): Promise<ReapReport> {
  const report: ReapReport = { locks: 0, waiters: 0, holds: 0, receipts: 0, done: true, errors: [] };

  /** `batch` returns whether there may be more to do. */
  async function repeat(batch: () => Promise<boolean>): Promise<void> {
    try {
      do {
        if (!(await batch())) return;
      } while (nowMs() < untilMs);
    } catch (error) {
      report.errors.push(describe(error));
    }
    report.done = false;
  }

  const reapLocks = (backend: LockBackend) => async (): Promise<boolean> => {
    const { locks, waiters } = await backend.reap(LOCK_BATCH);
    report.locks += locks;
    report.waiters += waiters;
    return locks + waiters > 0;
  };

  let inventories: string[] | undefined;
  const expireHolds = async (): Promise<boolean> => {
    inventories ??= await stock.store.inventoriesToExpire();
    const inventory = inventories.shift();
    if (inventory === undefined) return false;
    const { expired, more } = await releaseExpired(stock, inventory, { skus: [ALL] }, 0);
    report.holds += expired;
    if (more) inventories.push(inventory);
    return inventories.length > 0;
  };

  const deleteReceipts = async (): Promise<boolean> => {
    const deleted = await stock.store.deleteReceipts(RECEIPT_TTL_MS, RECEIPT_BATCH);
    report.receipts += deleted;
    return deleted >= RECEIPT_BATCH;
  };

  // Locks go first, because expiring holds would take over an expired lease before it is counted.
  for (const batch of [...backends.map(reapLocks), expireHolds, deleteReceipts]) await repeat(batch);
  return report;
}
