import type { Circumstances } from './decide.ts';
import { isUrgent, type Job, readsOf } from './job.ts';
import { type StoredItem, scopeOf } from './records.ts';
import { type Commit, emptySnapshot, type Snapshot, wanting } from './stores/store.ts';
import { reachedBy, takesIn } from './takes.ts';

// One holder leaves the next what it has just committed, so that the next can commit without a load. That is
// a guess, and the guard refuses a wrong one like any other stale decision.

/** When the store was last really read, on its clock and on the reader's. */
export interface LoadTime {
  storeMs: number;
  wallMs: number;
}

export interface Note {
  items: StoredItem[];
  loadedAt: LoadTime;
}

export type Guess = Circumstances & Pick<Note, 'loadedAt'>;

/** Only a real load finds expired holds and checks the store's settings, so one is due this often. */
const MAX_AGE_MS = 250;
const MAX_ITEMS = 50;

/** What a load for these purchases would probably bring: the note's items, and no receipt or tally. */
export function guessFrom(note: Note | undefined, jobs: Job[], wallMs: number): Guess | undefined {
  if (!note || jobs.some(isUrgent)) return undefined;
  const { loadedAt } = note;
  const ageMs = wallMs - loadedAt.wallMs;
  if (ageMs < 0 || ageMs > MAX_AGE_MS) return undefined;

  const snapshot = emptySnapshot(loadedAt.storeMs + ageMs, wanting());
  for (const item of note.items) snapshot.items.set(item.sku, item);
  for (const job of jobs) {
    const { skus = [], customers = [] } = readsOf(job);
    for (const sku of reachedBy(skus, takesIn(snapshot.items))) {
      if (!snapshot.items.has(sku)) return undefined;
      for (const customer of customers) snapshot.tallies.set(scopeOf(sku, customer), undefined);
    }
    if (job.receipt) snapshot.receipts.set(job.receipt.key, undefined);
  }
  return { snapshot, searched: new Set(), loadedAt };
}

/** There is none after a repeated request or a returning customer, because a wrong guess costs a round trip. */
export function noteAfter(snapshot: Snapshot, { writes }: Commit, loadedAt: LoadTime): Note | undefined {
  const hasRepeats = [...snapshot.receipts.values(), ...snapshot.tallies.values()].some(Boolean);
  return hasRepeats || writes.items.length > MAX_ITEMS ? undefined : { items: writes.items, loadedAt };
}
