import { DEFERRED } from '../lock/index.ts';
import { Conflicts } from './conflicts.ts';
import { type Circumstances, type Decision, decide } from './decide.ts';
import { busy, outcomeUnknown, StockError, unavailable } from './errors.ts';
import { isUrgent, type Job } from './job.ts';
import type { Loader } from './load.ts';
import { corrected, guessFrom, type Note, noteAfter } from './note.ts';
import type { Scope } from './records.ts';
import type { Outcome, Verdict, Writer } from './stores/store.ts';

export type Settled = Outcome | Error | typeof DEFERRED;

export interface SettleOptions {
  writer: Writer;
  loader: Loader;
  clock: { now(): number; wallMs(): number; sleep(ms: number): Promise<unknown> };
  /** No commit is sent after this long. */
  limitMs: number;
  /** What the holder before this one left. */
  note?: Note;
}

export interface Settlement {
  results: Settled[];
  note?: Note;
}

/** After this long, the jobs that are left go back to the queue, so that urgent ones can get in. */
const TURN_MS = 300;

/**
 * Loads, decides and commits the jobs of one inventory, in as many commits as they need, and again whenever
 * another writer got in between. It is safe with no lock at all; a lock only spares it the retries.
 */
export async function settle(jobs: Job[], options: SettleOptions): Promise<Settlement> {
  const group = new Group(jobs, options);
  try {
    await group.commitGuess(guessFrom(options.note, jobs, group.startedAtWallMs));
    while (!group.isOver) await group.commitNext();
    return { results: group.results(DEFERRED), note: group.note };
  } catch (error) {
    if (error instanceof StockError || group.hasDoubts()) return { results: group.results(error as Error) };
    // One job is at fault. The lock halves a group that throws until that job is alone.
    if (group.settled.size === 0) throw error;
    return { results: group.results(DEFERRED) };
  }
}

class Group {
  readonly settled = new Map<Job, Outcome | Error>();
  /** Every job is settled, or it is time to give the lock back. */
  isOver = false;
  note?: Note;
  readonly startedAtWallMs: number;
  readonly #jobs: Job[];
  readonly #options: SettleOptions;
  readonly #startedAtMs: number;
  readonly #pending: Job[];
  readonly #conflicts = new Conflicts();
  /** They were in a commit whose reply never came. Their receipts will tell what became of it. */
  readonly #inDoubt = new Set<Job>();
  #hasLostReply = false;
  /** Where the first pending job needs expired holds released before it can be decided. */
  #neededScopes: Scope[] = [];

  constructor(jobs: Job[], options: SettleOptions) {
    this.#jobs = jobs;
    this.#options = options;
    this.note = options.note;
    this.#startedAtMs = options.clock.now();
    this.startedAtWallMs = options.clock.wallMs();
    this.#pending = jobs.toSorted((a, b) => Number(isUrgent(b)) - Number(isUrgent(a)));
  }

  /** `retries` is how often a wrong guess may be corrected. */
  async commitGuess(guess: Circumstances | undefined, retries = 1): Promise<void> {
    if (!guess) return;
    const decision = decide(this.#pending, guess);
    const { outcomes, commit } = decision;
    // Whatever the guess cannot settle, such as the last unit, is left to a real load.
    if (outcomes.length < this.#pending.length || outcomes.some((each) => each instanceof Error)) return;
    const verdict = await this.#commit({ ...decision, commit: { ...commit, isGuess: true } });
    if (verdict === 'committed') {
      this.note = noteAfter(this.note, guess.snapshot, commit, this.startedAtWallMs);
      this.#advance(decision);
    } else if (retries > 0 && typeof verdict === 'object' && 'found' in verdict) {
      await this.commitGuess(corrected(guess, verdict.found), retries - 1);
    } else this.note = undefined;
  }

  async commitNext(): Promise<void> {
    const { writer, loader, clock, limitMs } = this.#options;
    const loaded = await loader.load(writer, this.#pending, this.#neededScopes);
    const loadedAtMs = clock.wallMs();
    const decision = decide(this.#pending, { ...loaded, blocked: this.#conflicts.blocked });
    const verdict = await this.#commit(decision);

    if (verdict === 'committed') {
      this.note = noteAfter(this.note, loaded.snapshot, decision.commit, loadedAtMs);
      return this.#advance(decision);
    }
    if (verdict === 'no reply') return;
    this.#conflicts.note(decision.commit, verdict, clock.now());
    await clock.sleep(Math.min(this.#conflicts.backoffMs(this.#pending.length), limitMs - this.#spentMs()));
  }

  hasDoubts(): boolean {
    return this.#pending.some((job) => this.#inDoubt.has(job));
  }

  /** One for each job, with `otherwise` for those that are still pending. */
  results(otherwise: Error | typeof DEFERRED): Settled[] {
    return this.#jobs.map((job) => {
      const result = this.settled.get(job) ?? otherwise;
      return result instanceof Error && this.#inDoubt.has(job) ? outcomeUnknown(result) : result;
    });
  }

  async #commit({ commit, outcomes }: Decision): Promise<Verdict | 'no reply'> {
    if (this.#spentMs() >= this.#options.limitMs) throw busy('Out of time');
    try {
      return await this.#options.writer.commit((this.#jobs[0] as Job).inventory, commit);
    } catch (error) {
      if (!(error instanceof StockError) || error.code !== 'outcome-unknown') throw error;
      for (const job of this.#pending.slice(0, outcomes.length)) this.#inDoubt.add(job);
      if (this.#hasLostReply) throw unavailable('down', 'A database is unavailable', error.cause);
      this.#hasLostReply = true;
      return 'no reply';
    }
  }

  #advance({ outcomes, neededScopes }: Decision): void {
    // A job that has only just found out what it needs gets one more commit, or it would start afresh every turn.
    const hasMadeProgress = outcomes.length > 0 || this.#neededScopes.length > 0;
    if (outcomes.length > 0) this.#neededScopes = [];
    this.#neededScopes.push(...neededScopes);
    for (const outcome of outcomes) this.settled.set(this.#pending.shift() as Job, outcome);
    const shouldYield = hasMadeProgress && this.#spentMs() >= TURN_MS && !this.hasDoubts();
    this.isOver = this.#pending.length === 0 || shouldYield;
  }

  #spentMs(): number {
    return this.#options.clock.now() - this.#startedAtMs;
  }
}
