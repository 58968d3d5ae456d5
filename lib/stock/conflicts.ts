import { unavailable } from './errors.ts';
import type { Commit, Keys, Verdict } from './stores/store.ts';

/** A record that stays locked and unchanged for this long is held by somebody other than a writer. */
const LOCKED_PATIENCE_MS = 200;
const MAX_BACKOFF_MS = 2000;

/** What has kept one group's commits from going through. */
export class Conflicts {
  /** Jobs that need these records fail, so that the others can go on. */
  readonly blocked: Keys = { items: new Set(), orders: new Set(), tallies: new Set() };
  #count = 0;
  /** The versions that commits have expected since they first met a lock. */
  #stuck?: { versions: string; sinceMs: number };

  note({ expect }: Commit, verdict: Exclude<Verdict, 'committed'>, nowMs: number): void {
    this.#count++;
    if (verdict === 'stale') {
      this.#stuck = undefined;
      return;
    }
    const versions = JSON.stringify([...expect.items, ...expect.orders]);
    if (versions !== this.#stuck?.versions) this.#stuck = { versions, sinceMs: nowMs };
    else if (nowMs - this.#stuck.sinceMs >= LOCKED_PATIENCE_MS) this.#giveUpOn(verdict.locked);
  }

  /** A large group stands back less, since it speaks for many. */
  backoffMs(groupSize: number): number {
    const ceilingMs = this.#stuck ? LOCKED_PATIENCE_MS / 2 : MAX_BACKOFF_MS;
    return Math.random() * Math.min(4 ** this.#count / groupSize, ceilingMs);
  }

  #giveUpOn({ items, orders, tallies }: Keys): void {
    if (items.size + orders.size + tallies.size === 0) {
      throw unavailable('locked', 'Another transaction has locked rows that every order needs');
    }
    for (const sku of items) this.blocked.items.add(sku);
    for (const id of orders) this.blocked.orders.add(id);
    for (const scope of tallies) this.blocked.tallies.add(scope);
    this.#count = 0;
  }
}
