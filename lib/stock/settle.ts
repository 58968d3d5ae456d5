import { DEFERRED } from '../lock/index.ts';
import { type Decision, decide } from './decide.ts';
import { busy, outcomeUnknown, StockError, unavailable } from './errors.ts';
import { isUrgent, type Job } from './job.ts';
import type { Loader } from './load.ts';
import type { Scope } from './records.ts';
import type { Commit, Keys, Outcome, Writer } from './stores/store.ts';

export type Settled = Outcome | Error | typeof DEFERRED;

export interface Clock {
  now(): number;
  sleep(ms: number): Promise<unknown>;
}

/** After this long, the jobs that are left go back to the queue, so that urgent ones can get in. */
const TURN_MS = 300;
/** A record that stays locked and unchanged for this long is held by somebody other than a writer. */
const LOCKED_PATIENCE_MS = 200;
const MAX_BACKOFF_MS = 2000;

/**
 * Loads, decides and commits the jobs of one inventory, in as many commits as they need, and again whenever
 * another writer got in between. It is safe with no lock at all; a lock only spares it the retries.
 */
export async function settle(
  jobs: Job[],
  { writer, loader, clock, limitMs }: { writer: Writer; loader: Loader; clock: Clock; limitMs: number },
): Promise<Settled[]> {
  const startedAtMs = clock.now();
  const spentMs = (): number => clock.now() - startedAtMs;
  const settled = new Map<Job, Settled>();
  /** They were in a commit whose reply never came. Their receipts will tell what became of it. */
  const inDoubt = new Set<Job>();
  const pending = jobs.toSorted((a, b) => Number(isUrgent(b)) - Number(isUrgent(a)));
  const conflicts = new Conflicts();
  let scopes: Scope[] = [];
  let rest: Settled = DEFERRED;

  while (pending.length > 0 && rest === DEFERRED) {
    let decision: Decision | undefined;
    try {
      decision = decide(pending, {
        ...(await loader.load(writer, pending, scopes)),
        locked: conflicts.locked,
      });
      if (spentMs() >= limitMs) throw busy('Out of time');
      const { commit, outcomes, missing } = decision;
      if (outcomes.length === 0 && missing?.scopes.length === 0) throw missing;
      const verdict = await writer.commit((jobs[0] as Job).inventory, commit);
      if (verdict !== 'committed') {
        conflicts.note(commit, verdict, clock.now());
        await clock.sleep(Math.min(conflicts.backoffMs(pending.length), limitMs - spentMs()));
        continue;
      }
      for (const [index, job] of pending.splice(0, outcomes.length).entries())
        settled.set(job, outcomes[index] as Settled);
      scopes = [...(outcomes.length === 0 ? scopes : []), ...(missing?.scopes ?? [])];
      if (spentMs() >= TURN_MS && settled.size > 0 && !pending.some((job) => inDoubt.has(job))) break;
    } catch (error) {
      // The lock halves a group that throws, until the job at fault is alone.
      if (!(error instanceof StockError) && settled.size + inDoubt.size === 0) throw error;
      const isReplyLost = error instanceof StockError && error.code === 'outcome-unknown';
      if (!isReplyLost) rest = error as Error;
      else if (!conflicts.mayRetryLostReply())
        rest = unavailable('down', 'A database is unavailable', error.cause);
      if (isReplyLost) for (const job of pending.slice(0, decision?.outcomes.length)) inDoubt.add(job);
    }
  }
  return jobs.map((job) => {
    const result = settled.get(job) ?? rest;
    return result instanceof Error && inDoubt.has(job) ? outcomeUnknown(result) : result;
  });
}

/** What has kept one group's commits from going through. */
class Conflicts {
  /** Jobs that need these records fail, so that the others can go on. */
  locked?: Keys;
  #count = 0;
  #lostReplies = 0;
  #lockedState?: { versions: string; sinceMs: number };

  note({ expect }: Commit, verdict: 'stale' | { locked: Keys }, nowMs: number): void {
    this.#count++;
    const versions = verdict === 'stale' ? undefined : JSON.stringify([...expect.items, ...expect.orders]);
    if (verdict === 'stale' || versions === undefined) this.#lockedState = undefined;
    else if (versions !== this.#lockedState?.versions) this.#lockedState = { versions, sinceMs: nowMs };
    else if (nowMs - this.#lockedState.sinceMs >= LOCKED_PATIENCE_MS) this.#giveUpOn(verdict.locked);
  }

  /** A large group stands back less, since it speaks for many. */
  backoffMs(groupSize: number): number {
    const ceilingMs = this.#lockedState ? LOCKED_PATIENCE_MS / 2 : MAX_BACKOFF_MS;
    return Math.random() * Math.min(4 ** this.#count / groupSize, ceilingMs);
  }

  mayRetryLostReply(): boolean {
    return ++this.#lostReplies === 1;
  }

  #giveUpOn({ items, orders, tallies }: Keys): void {
    if (items.size + orders.size + tallies.size === 0) {
      throw unavailable('locked', 'Another transaction has locked rows that every order needs');
    }
    const all = <Key>(before: Set<Key> | undefined, more: Set<Key>): Set<Key> =>
      new Set([...(before ?? []), ...more]);
    const { locked } = this;
    this.locked = {
      items: all(locked?.items, items),
      orders: all(locked?.orders, orders),
      tallies: all(locked?.tallies, tallies),
    };
    this.#count = 0;
  }
}
