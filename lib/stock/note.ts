import type { Circumstances } from './decide.ts';
import { isUrgent, type Job, readsOf } from './job.ts';
import { type StoredItem, scopeOf } from './records.ts';
import { type Commit, emptySnapshot, type Found, type Snapshot, wanting } from './stores/store.ts';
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

/** Only a real load finds expired holds and checks the store's settings, so one is due this often. */
const MAX_AGE_MS = 250;
const MAX_ITEMS = 50;

const isUsable = (note: Note | undefined, wallMs: number): note is Note =>
  note !== undefined && wallMs >= note.loadedAt.wallMs && wallMs - note.loadedAt.wallMs <= MAX_AGE_MS;

/** What a load for these purchases would probably bring: the note's items, and no receipt or tally. */
export function guessFrom(note: Note | undefined, jobs: Job[], wallMs: number): Circumstances | undefined {
  if (!isUsable(note, wallMs) || jobs.some(isUrgent)) return undefined;
  const snapshot = emptySnapshot(note.loadedAt.storeMs + wallMs - note.loadedAt.wallMs, wanting());
  for (const item of note.items) snapshot.items.set(item.sku, item);
  for (const job of jobs) {
    const { skus = [], customers = [] } = readsOf(job);
    for (const sku of reachedBy(skus, takesIn(snapshot.items))) {
      if (!snapshot.items.has(sku)) return undefined;
      for (const customer of customers) snapshot.tallies.set(scopeOf(sku, customer), undefined);
    }
    if (job.receipt) snapshot.receipts.set(job.receipt.key, undefined);
  }
  return { snapshot, searched: new Set() };
}

/** The guess with the receipts and tallies that turned out to exist. Without any, its items must have been wrong. */
export function corrected({ snapshot, searched }: Circumstances, found: Found): Circumstances | undefined {
  if (![...found.receipts.values(), ...found.tallies.values()].some(Boolean)) return undefined;
  const receipts = new Map([...snapshot.receipts, ...found.receipts]);
  const tallies = new Map([...snapshot.tallies, ...found.tallies]);
  return { snapshot: { ...snapshot, receipts, tallies }, searched };
}

/** It keeps the earlier note's items while they last, since the next group may want another size of the same drop. */
export function noteAfter(
  earlier: Note | undefined,
  snapshot: Snapshot,
  { writes }: Commit,
  wallMs: number,
): Note | undefined {
  if (snapshot.items.size > MAX_ITEMS) return undefined;
  const latest = new Map(snapshot.items);
  for (const item of writes.items) latest.set(item.sku, item);
  const items = [...latest.values()].filter((item) => item !== undefined);
  if (isUsable(earlier, wallMs)) {
    const all = items.concat(earlier.items.filter(({ sku }) => !latest.has(sku)));
    if (all.length <= MAX_ITEMS) return { items: all, loadedAt: earlier.loadedAt };
  }
  return { items, loadedAt: { storeMs: snapshot.nowMs, wallMs } };
}
