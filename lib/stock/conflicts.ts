import { unavailable } from './errors.ts';
import type { Scope } from './records.ts';
import type { Commit, Keys, Verdict } from './stores/store.ts';

/** A record that stays locked and unchanged for this long is held by somebody other than a writer. */
const LOCKED_PATIENCE_MS = 200;
const MAX_BACKOFF_MS = 2000;
const KINDS = ['items', 'orders', 'tallies'] as const;

/** What has kept one group's commits from going through. */
export class Conflicts {
  /** Jobs that need these records fail, so that the others can go on. */
  readonly blocked: Keys = { items: new Set(), orders: new Set(), tallies: new Set() };
  #count = 0;
  #isLocked = false;
  /** When a commit first found each record locked, by its key and its version. */
  readonly #lockedSinceMs = new Map<string, number>();

  note({ expect }: Commit, verdict: Exclude<Verdict, 'committed'>, nowMs: number): void {
    this.#count++;
    this.#isLocked = false;
    if (verdict === 'stale' || 'found' in verdict) return;
    this.#isLocked = true;
    const isStuck = (...record: unknown[]): boolean => {
      const name = JSON.stringify(record);
      if (!this.#lockedSinceMs.has(name)) this.#lockedSinceMs.set(name, nowMs);
      return nowMs - (this.#lockedSinceMs.get(name) as number) >= LOCKED_PATIENCE_MS;
    };
    for (const kind of KINDS) {
      for (const key of verdict.locked[kind] as Set<Scope>) {
        if (!isStuck(kind, key, expect[kind].get(key))) continue;
        this.blocked[kind].add(key);
        this.#count = 0;
      }
    }
    const isUnnamed = KINDS.every((kind) => verdict.locked[kind].size === 0);
    if (isUnnamed && isStuck(...expect.items, ...expect.orders)) {
      throw unavailable('locked', 'Another transaction has locked rows that these orders need');
    }
  }

  /** A large group stands back less, since it speaks for many. */
  backoffMs(groupSize: number): number {
    const ceilingMs = this.#isLocked ? LOCKED_PATIENCE_MS / 2 : MAX_BACKOFF_MS;
    return Math.random() * Math.min(4 ** this.#count / groupSize, ceilingMs);
  }
}
