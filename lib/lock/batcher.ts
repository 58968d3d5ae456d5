import { AsyncResource } from 'node:async_hooks';
import { msUntil, nowMs } from '../clock.ts';
import { currentLease } from './acquire.ts';
import { GROUP_BYTES, type Parcel } from './backend.ts';
import { LockBusyError, LockOutcomeUnknownError } from './errors.ts';
import { HeldLease } from './held-lease.ts';
import type { Lease } from './lease.ts';
import { assertKey, type Terms } from './options.ts';
import { decodeError, encodeOutcome, type Outcome, serveGroup } from './outcome.ts';
import { type Granted, Waiter } from './waiter.ts';

/** A job's result, with how it came about. */
export interface Answer<Result = unknown> {
  result: Result;
  groupSize: number;
  waitedMs: number;
  /** An earlier holder took the job and never answered, so it may have run there too. */
  mayHaveRunBefore: boolean;
}

/** A job of this process, until its caller has an answer. */
interface Member {
  key: string;
  payload: string;
  terms: Terms;
  /** Serves a group on this caller's behalf, should it come to lead one. */
  serve(jobs: never[], lease: Lease): unknown;
  mayHaveRun: boolean;
  wasDeferred: boolean;
  resolve(answer: Answer): void;
  reject(error: unknown): void;
  stopWatching?(): void;
}

const MAX_JOB_BYTES = 1024 * 1024;

/**
 * Gets jobs served under a lock, by this process or another. For each key, a process has one ticket in the
 * queue for its urgent jobs and one for the rest. Jobs that arrive meanwhile wait in a line for the next.
 */
export class Batcher {
  readonly #group: string;
  readonly #idempotent: boolean;
  readonly #lines = new Map<string, Set<Member>>();

  constructor(group: string, idempotent: boolean) {
    this.#group = group;
    this.#idempotent = idempotent;
  }

  submit(key: string, job: unknown, terms: Terms, serve: Member['serve']): Promise<Answer> {
    return new Promise((resolve, reject) => {
      assertKey(key);
      terms.signal?.throwIfAborted();
      const payload = JSON.stringify(job) ?? 'null';
      if (Buffer.byteLength(payload) > MAX_JOB_BYTES) throw new RangeError('A job is at most 1 MiB of JSON');
      const caller = new AsyncResource('stocklock');
      const member: Member = {
        key,
        payload,
        terms,
        serve: (jobs, lease) => caller.runInAsyncScope(() => currentLease.run(lease, serve, jobs, lease)),
        mayHaveRun: false,
        wasDeferred: false,
        resolve,
        reject,
      };
      const line = this.#lines.get(lineName(member));
      if (!line) void this.#drain([member]);
      else if (line.size >= terms.maxQueue && !terms.isUrgent) throw new LockBusyError(key);
      else standInLine(line, member);
    });
  }

  async #drain(first: Member[]): Promise<void> {
    const name = lineName(first[0] as Member);
    const line = new Set<Member>();
    this.#lines.set(name, line);
    for (let members = first; members.length > 0; members = takeFrom(line)) await this.#round(members, line);
    this.#lines.delete(name);
  }

  /** Puts `members` in the queue on one ticket. Resolves when the next ticket may follow. */
  async #round(members: Member[], line: Set<Member>): Promise<void> {
    const job = { group: this.#group, idempotent: this.#idempotent, payload: payloadOf(members) };
    const terms = sharedTerms(members);
    const waiter = new Waiter((members[0] as Member).key, terms, { job });
    try {
      const turn = await waiter.turn();
      if (waiter.jobMayHaveRun) for (const member of members) member.mayHaveRun = true;
      if (turn.state === 'granted') await this.#lead(turn, members, takeFrom(line));
      else this.#putFirst(answerAll(members, JSON.parse(turn.result)));
    } catch (error) {
      const wasWithdrawn = error instanceof LockBusyError || error === terms.signal?.reason;
      const quitters = new Set(wasWithdrawn ? members.filter(hasGivenUp) : []);
      if (quitters.size === 0) for (const member of members) fail(member, error);
      else this.#putFirst(members.filter((member) => !quitters.has(member)));
      for (const member of quitters) quit(member);
    }
  }

  /** Has the first member serve the group, in arrival order. Resolves once the lock is on its way back, or lost. */
  #lead(granted: Granted, members: Member[], latecomers: Member[]): Promise<void> {
    const ours = [...members, ...latecomers];
    const [leader, ...followers] = ours as [Member, ...Member[]];
    const grantedAtMs = nowMs();
    const lease = new HeldLease([granted.hold], grantedAtMs - leader.terms.startedAtMs);
    const parseJobs = (payload: string): never[] => JSON.parse(payload);
    const [own, late] = [parseJobs(payloadOf(members)), parseJobs(payloadOf(latecomers))];
    const taken = granted.jobs.map(([ticketId, payload]) => ({ ticketId, jobs: parseJobs(payload) }));
    const batches = [...taken.map(({ jobs }) => jobs).toSpliced(granted.earlierJobs ?? 0, 0, own), late];

    const { promise: isOver, resolve: end } = withResolvers();
    let lastCall: NodeJS.Timeout | undefined;
    granted.hold.onLoss.add((loss) => {
      end();
      // Work that lost its lease often ends soon, with real results. If it hangs, only its leader hangs with it.
      lastCall = setTimeout(() => {
        for (const member of followers.splice(0))
          member.reject(new LockOutcomeUnknownError(leader.key, loss));
      }, leader.terms.leaseMs);
    });

    const mayRetry = (): boolean => this.#idempotent && !lease.signal.aborted;
    void serveGroup(batches.flat(), (jobs) => leader.serve(jobs, lease), mayRetry).then(async (entries) => {
      const workMs = Math.round(nowMs() - grantedAtMs);
      const encoded = entries.map((entry) => encodeOutcome(entry, entries.length, workMs));
      const results = new Map(batches.map((jobs) => [jobs, jsonArray(encoded.splice(0, jobs.length))]));
      const resultOf = (jobs: never[]): string => results.get(jobs) as string;
      // The results are real even if the lease was lost on the way, so they stand.
      const released = lease.end(taken.map(({ ticketId, jobs }): Parcel => [ticketId, resultOf(jobs)]));
      clearTimeout(lastCall);
      const [ofLeader, ...ofFollowers]: Outcome[] = [own, late].flatMap((jobs) => JSON.parse(resultOf(jobs)));
      const isLeaderDeferred = 'deferred' in (ofLeader as Outcome);
      const deferred = answerAll(followers, ofFollowers);
      this.#putFirst(
        isLeaderDeferred ? [...answerAll([leader], [ofLeader as Outcome]), ...deferred] : deferred,
      );
      end();
      // Lambda freezes the process once its request is answered, so the release goes first.
      if (!isLeaderDeferred) await released.then(() => answerAll([leader], [ofLeader as Outcome]));
    });
    return isOver;
  }

  #putFirst(returning: Member[]): void {
    const members = returning.filter((member) => !hasGivenUp(member) || quit(member));
    if (members.length === 0) return;
    const line = this.#lines.get(lineName(members[0] as Member));
    if (!line) return void this.#drain(members);
    const behind = [...line];
    line.clear();
    for (const member of members) standInLine(line, member);
    for (const member of behind) line.add(member);
  }
}

const lineName = ({ key, terms }: Member): string => `${terms.isUrgent} ${key}`;

function withResolvers(): { promise: Promise<void>; resolve(): void } {
  let resolve = (): void => {};
  const promise = new Promise<void>((settle) => {
    resolve = settle;
  });
  return { promise, resolve };
}

/** Returns the members whose jobs were deferred. */
function answerAll(members: Member[], outcomes: Outcome[]): Member[] {
  return members.filter((member, index) => {
    const outcome = outcomes[index] as Outcome;
    member.wasDeferred = 'deferred' in outcome;
    if ('error' in outcome) fail(member, decodeError(outcome.error));
    else if (!('deferred' in outcome)) {
      const { value: result, groupSize, workMs } = outcome;
      const waitedMs = Math.max(0, nowMs() - member.terms.startedAtMs - workMs);
      member.resolve({ result, groupSize, waitedMs, mayHaveRunBefore: member.mayHaveRun });
    }
    return member.wasDeferred;
  });
}

/** That this run failed says nothing about an earlier one. */
function fail({ key, mayHaveRun, reject }: Member, error: unknown): void {
  reject(mayHaveRun ? new LockOutcomeUnknownError(key, error) : error);
}

function quit(member: Member): void {
  const { signal } = member.terms;
  fail(member, signal?.aborted ? signal.reason : new LockBusyError(member.key));
}

function standInLine(line: Set<Member>, member: Member): void {
  const { signal, waitUntilMs } = member.terms;
  const leave = (): void => {
    line.delete(member);
    member.stopWatching?.();
    quit(member);
  };
  const timer = setTimeout(leave, msUntil(waitUntilMs));
  signal?.addEventListener('abort', leave);
  member.stopWatching = () => {
    clearTimeout(timer);
    signal?.removeEventListener('abort', leave);
  };
  line.add(member);
}

function takeFrom(line: Set<Member>): Member[] {
  const members: Member[] = [];
  let size = 0;
  for (const member of line) {
    if (size >= GROUP_BYTES / 2) break;
    size += member.payload.length;
    line.delete(member);
    member.stopWatching?.();
    members.push(member);
  }
  return members;
}

/** A shared ticket is withdrawn as soon as any of its members gives up. A deferred job has queued once already. */
function sharedTerms(members: Member[]): Terms {
  const { terms, wasDeferred } = members[0] as Member;
  if (members.length === 1 && !wasDeferred) return terms;
  const all = members.map((member) => member.terms);
  const signals = all.flatMap(({ signal }) => signal ?? []);
  return {
    ...terms,
    isUrgent: terms.isUrgent || wasDeferred,
    maxQueue: Math.max(...all.map(({ maxQueue }) => maxQueue)),
    waitUntilMs: Math.min(...all.map(({ waitUntilMs }) => waitUntilMs)),
    signal: signals.length > 1 ? AbortSignal.any(signals) : signals[0],
  };
}

const hasGivenUp = ({ terms }: Member): boolean => msUntil(terms.waitUntilMs) <= 1 || !!terms.signal?.aborted;

const jsonArray = (elements: string[]): string => `[${elements.join(',')}]`;

const payloadOf = (members: Member[]): string => jsonArray(members.map((member) => member.payload));
