import { AsyncResource } from 'node:async_hooks';
import { msUntil, nowMs } from '../clock.ts';
import { currentLease } from './acquire.ts';
import { GROUP_BYTES } from './backend.ts';
import { LockBusyError, LockOutcomeUnknownError } from './errors.ts';
import { HeldLease } from './held-lease.ts';
import type { Lease } from './lease.ts';
import { assertKey, type Terms } from './options.ts';
import { encodeResult, type SentResult, serveGroup } from './results.ts';
import { type Turn, Waiter } from './waiter.ts';

/** A job's result, with how it came about. */
export interface Answer<Result = unknown> {
  result: Result;
  groupSize: number;
  waitedMs: number;
  /** An earlier holder took the job and never answered, so it may have run there too. */
  mayHaveRunBefore: boolean;
}

/** A caller in this process, until it has an answer. */
interface Caller {
  key: string;
  payload: string;
  terms: Terms;
  /** Serves a group on this caller's behalf, should it get the lock. */
  serve(jobs: unknown[], lease: Lease): unknown;
  mayHaveRun?: boolean;
  wasDeferred?: boolean;
  resolve(answer: Answer): void;
  reject(error: unknown): void;
}

type Callers = [first: Caller, ...Caller[]];

/** The callers that wait in this process for its next request, each with a function that stops its timer. */
type Backlog = Map<Caller, () => void>;

/** In place of a request's id, for jobs that arrived in this process while it waited for the lock. */
const LATE = '';
const MAX_JOB_BYTES = 1024 * 1024;

/**
 * Gets jobs served under a lock, by this process or another. For each key, a process has one request in the
 * queue for its urgent jobs and one for the rest. Jobs that arrive meanwhile share the next.
 */
export class Batcher {
  readonly #group: string;
  readonly #idempotent: boolean;
  readonly #backlogs = new Map<string, Backlog>();

  constructor(group: string, idempotent: boolean) {
    this.#group = group;
    this.#idempotent = idempotent;
  }

  submit(
    key: string,
    job: unknown,
    terms: Terms,
    serve: (jobs: never, lease: Lease) => unknown,
  ): Promise<Answer> {
    return new Promise((resolve, reject) => {
      assertKey(key);
      terms.signal?.throwIfAborted();
      const payload = JSON.stringify(job) ?? 'null';
      if (Buffer.byteLength(payload) > MAX_JOB_BYTES) throw new RangeError('A job is at most 1 MiB of JSON');
      const scope = new AsyncResource('stocklock');
      const serveInScope: Caller['serve'] = (jobs, lease) =>
        scope.runInAsyncScope(() => currentLease.run(lease, serve, jobs as never, lease));
      const caller: Caller = { key, payload, terms, serve: serveInScope, resolve, reject };
      const backlog = this.#backlogs.get(backlogName(caller));
      if (!backlog) void this.#drain([caller]);
      else if (backlog.size >= terms.maxQueue && !terms.isUrgent) throw new LockBusyError(key);
      else backlog.set(caller, watch(caller, backlog));
    });
  }

  async #drain(first: Callers): Promise<void> {
    const backlog: Backlog = new Map();
    this.#backlogs.set(backlogName(first[0]), backlog);
    for (let callers: Caller[] = first; callers.length > 0; callers = takeFrom(backlog)) {
      await this.#request(callers as Callers, backlog);
    }
    this.#backlogs.delete(backlogName(first[0]));
  }

  /** Queues `callers` as one request. Resolves when the next may follow. */
  async #request(callers: Callers, backlog: Backlog): Promise<void> {
    const job = { group: this.#group, idempotent: this.#idempotent, payload: payloadOf(callers) };
    const terms = sharedTerms(callers);
    const waiter = new Waiter(callers[0].key, terms, { job });
    try {
      const turn = await waiter.turn();
      for (const caller of callers) caller.mayHaveRun ||= waiter.jobMayHaveRun;
      if (turn.state === 'granted') await this.#lead(turn, callers, takeFrom(backlog));
      else this.#putFirst(answer(callers, JSON.parse(turn.result)));
    } catch (error) {
      const wasWithdrawn = error instanceof LockBusyError || error === terms.signal?.reason;
      if (wasWithdrawn && callers.some(hasGivenUp)) this.#putFirst(callers);
      else for (const caller of callers) fail(caller, error);
    }
  }

  /** The first caller serves everybody, in arrival order. Resolves once the lock is on its way back, or lost. */
  #lead({ grant, jobs, note }: Turn, callers: Callers, latecomers: Caller[]): Promise<void> {
    const [leader, ...followers] = [...callers, ...latecomers] as Callers;
    const grantedAtMs = nowMs();
    const waitedMs = grantedAtMs - leader.terms.startedAtMs;
    const lease = Object.assign(new HeldLease(), {
      waitedMs,
      isOfGroup: true,
      note: note && JSON.parse(note),
    });
    void lease.add(grant);
    const queued: Turn['jobs'] = jobs.some(([id]) => id === grant.id)
      ? jobs
      : [[grant.id, payloadOf(callers)], ...jobs];
    const batches = [...queued, [LATE, payloadOf(latecomers)] as const].map(([id, payload]) => ({
      id,
      jobs: JSON.parse(payload),
    }));
    const mayRetry = (): boolean => this.#idempotent && !grant.loss();

    return new Promise((letNextFollow) => {
      let lastCall: NodeJS.Timeout | undefined;
      grant.onLoss.add((loss) => {
        letNextFollow();
        // Work that lost its lease often ends soon, with real results. If it hangs, only its leader hangs with it.
        lastCall = setTimeout(() => {
          for (const caller of followers.splice(0))
            caller.reject(new LockOutcomeUnknownError(leader.key, loss));
        }, leader.terms.leaseMs);
      });

      void serveGroup(
        batches.flatMap((batch) => batch.jobs),
        (group) => leader.serve(group, lease),
        mayRetry,
      ).then(async (served) => {
        const workMs = Math.round(nowMs() - grantedAtMs);
        const encoded = served.entries.map((entry) => encodeResult(entry, served.entries.length, workMs));
        const byId = new Map(batches.map(({ id, jobs }) => [id, `[${encoded.splice(0, jobs.length)}]`]));
        const [ofLeader, ...ofFollowers] = [grant.id, LATE].flatMap((id) =>
          JSON.parse(byId.get(id) as string),
        );
        // The results are real even if the lease was lost on the way, so they stand.
        const results = [...byId].filter(([id]) => id !== grant.id && id !== LATE);
        const released = new Promise<unknown>((resolve) => {
          lease.end({ results, note: served.note, onSent: () => resolve(undefined) }).then(resolve);
        });
        clearTimeout(lastCall);
        this.#putFirst([
          ...(ofLeader.deferred ? answer([leader], [ofLeader]) : []),
          ...answer(followers, ofFollowers),
        ]);
        letNextFollow();
        // Lambda freezes the process once its request is answered, so the release goes first.
        if (!ofLeader.deferred) await released.then(() => answer([leader], [ofLeader]));
      });
    });
  }

  #putFirst(returning: Caller[]): void {
    const callers = returning.filter((caller) => !hasGivenUp(caller) || giveUp(caller));
    if (!callers[0]) return;
    const backlog = this.#backlogs.get(backlogName(callers[0]));
    if (!backlog) return void this.#drain(callers as Callers);
    const behind = [...backlog];
    backlog.clear();
    for (const caller of callers) backlog.set(caller, watch(caller, backlog));
    for (const [caller, stopWatching] of behind) backlog.set(caller, stopWatching);
  }
}

const backlogName = ({ key, terms }: Caller): string => `${terms.isUrgent} ${terms.permits} ${key}`;
const payloadOf = (callers: Caller[]): string => `[${callers.map(({ payload }) => payload)}]`;
const hasGivenUp = ({ terms }: Caller): boolean => msUntil(terms.waitUntilMs) <= 1 || !!terms.signal?.aborted;

/** Returns the callers whose jobs were deferred. */
function answer(callers: Caller[], results: SentResult[]): Caller[] {
  return callers.filter((caller, index) => {
    const { value: result, error, deferred, groupSize, workMs } = results[index] as SentResult;
    const waitedMs = Math.max(0, nowMs() - caller.terms.startedAtMs - workMs);
    if (error) fail(caller, Object.assign(new Error(), error));
    else if (!deferred)
      caller.resolve({ result, groupSize, waitedMs, mayHaveRunBefore: !!caller.mayHaveRun });
    caller.wasDeferred = deferred;
    return deferred;
  });
}

/** That this run failed says nothing about an earlier one. */
function fail({ key, mayHaveRun, reject }: Caller, error: unknown): void {
  reject(mayHaveRun ? new LockOutcomeUnknownError(key, error) : error);
}

function giveUp(caller: Caller): void {
  const { signal } = caller.terms;
  fail(caller, signal?.aborted ? signal.reason : new LockBusyError(caller.key));
}

/** Takes the caller out of the backlog when its wait ends. Returns a function that calls that off. */
function watch(caller: Caller, backlog: Backlog): () => void {
  const { signal, waitUntilMs } = caller.terms;
  const timer = setTimeout(leave, msUntil(waitUntilMs));
  signal?.addEventListener('abort', leave);
  function stopWatching(): void {
    clearTimeout(timer);
    signal?.removeEventListener('abort', leave);
  }
  function leave(): void {
    stopWatching();
    backlog.delete(caller);
    giveUp(caller);
  }
  return stopWatching;
}

function takeFrom(backlog: Backlog): Caller[] {
  const callers: Caller[] = [];
  let size = 0;
  for (const [caller, stopWatching] of backlog) {
    if (size >= GROUP_BYTES / 2) break;
    size += caller.payload.length;
    backlog.delete(caller);
    stopWatching();
    callers.push(caller);
  }
  return callers;
}

/** A shared request is withdrawn as soon as any of its callers gives up. A deferred job has queued once already. */
function sharedTerms(callers: Callers): Terms {
  const [{ terms, wasDeferred = false }] = callers;
  if (callers.length === 1 && !wasDeferred) return terms;
  const all = callers.map((caller) => caller.terms);
  const signals = all.flatMap(({ signal }) => signal ?? []);
  return {
    ...terms,
    isUrgent: terms.isUrgent || wasDeferred,
    maxQueue: Math.max(...all.map(({ maxQueue }) => maxQueue)),
    waitUntilMs: Math.min(...all.map(({ waitUntilMs }) => waitUntilMs)),
    signal: signals.length > 1 ? AbortSignal.any(signals) : signals[0],
  };
}
