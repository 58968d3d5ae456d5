import { nowMs } from '../clock.ts';
import type { LockBackend } from '../lock/index.ts';
import type { Engine } from './engine.ts';
import { describe } from './errors.ts';
import { ALL } from './records.ts';

export interface ReapReport {
  locks: number;
  waiters: number;
  holds: number;
  receipts: number;
  /** False when time ran out or a step failed. The next run carries on. */
  done: boolean;
  errors: string[];
}

/** Does one batch of work, and returns whether there may be more. */
type Step = () => Promise<boolean>;

/** An hour more than the 24 that the API promises. */
const RECEIPT_TTL_MS = 25 * 3600_000;
const LOCK_BATCH = 1000;

/** Housekeeping in bounded batches. No guarantee depends on it, so a step that fails does not stop the others. */
export async function reap(engine: Engine, backends: LockBackend[], untilMs: number): Promise<ReapReport> {
  const report: ReapReport = { locks: 0, waiters: 0, holds: 0, receipts: 0, done: true, errors: [] };

  /** The steps take turns, so that a long one keeps none from running. */
  async function runAll(steps: Step[]): Promise<void> {
    for (const step of steps) {
      try {
        if (!(await step())) continue;
        if (nowMs() < untilMs) steps.push(step);
        else report.done = false;
      } catch (error) {
        report.errors.push(describe(error));
        report.done = false;
      }
    }
  }

  const reapLocks =
    (backend: LockBackend): Step =>
    async () => {
      const { locks, waiters } = await backend.reap(LOCK_BATCH);
      report.locks += locks;
      report.waiters += waiters;
      return locks + waiters > 0;
    };

  const releaseHolds =
    (inventory: string): Step =>
    async () => {
      const { released, more } = await engine.run(inventory, 'releaseHolds', { skus: [ALL] });
      report.holds += released;
      return more;
    };

  const receiptBatches = engine.store.deleteReceipts(RECEIPT_TTL_MS)[Symbol.asyncIterator]();
  const deleteReceipts: Step = async () => {
    const { done, value } = await receiptBatches.next();
    report.receipts += done ? 0 : value;
    return !done;
  };

  const stockSteps = [deleteReceipts];
  const findExpiredHolds: Step = async () => {
    for (const inventory of await engine.store.inventoriesToExpire())
      stockSteps.push(releaseHolds(inventory));
    return false;
  };

  // Locks go first, because releasing holds would take over an expired lease before it is counted.
  await runAll([...backends.map(reapLocks), findExpiredHolds]);
  await runAll(stockSteps);
  return report;
}
