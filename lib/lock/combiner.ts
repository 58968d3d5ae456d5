import { msUntil, nowMs } from '../clock.ts';
import { currentLease } from './acquire.ts';
import { GROUP_BYTES, type Parcel } from './backend.ts';
import { LockBusyError, LockOutcomeUnknownError } from './errors.ts';
import { HeldLease, type Lease } from './lease.ts';
import { assertKey, type Terms } from './options.ts';
import { decodeError, encodeOutcome, type Outcome, serveGroup } from './outcome.ts';
import { type Granted, Waiter } from './waiter.ts';

/** A job's result, with how it came about. */
export interface Answer {
  value: unknown;
  groupSize: number;
  waitedMs: number;
}

/** The caller holds the lock: it must call `serve`, and pass what that returns to `finish`. */
export interface Lead {
  lease: Lease;
  serve(work: (jobs: never[]) => unknown): Promise<unknown[]>;
  finish(entries: unknown[]): Promise<Answer>;
}

interface Member {
  payload: string;
  terms: Terms;
  resolve(turn: Answer | Lead): void;
  reject(error: unknown): void;
  stopWatching?(): void;
}

const MAX_JOB_BYTES = 1024 * 1024;

/**
 * Gets jobs served under a lock, by this process or another. A process has one ticket per key in the
 * queue at a time; the jobs that arrive meanwhile share its next one.
 */
export class Combiner {
  readonly #group: string;
  readonly #idempotent: boolean;
  readonly #lines = new Map<string, Set<Member>>();

  constructor(group: string, idempotent: boolean) {
    this.#group = group;
    this.#idempotent = idempotent;
  }

  join(key: string, job: unknown, terms: Terms): Promise<Answer | Lead> {
    return new Promise((resolve, reject) => {
      assertKey(key);
      terms.signal?.throwIfAborted();
      const member: Member = { payload: JSON.stringify(job) ?? 'null', terms, resolve, reject };
      if (Buffer.byteLength(member.payload) > MAX_JOB_BYTES)
        throw new RangeError('A job is at most 1 MiB of JSON');
      const line = this.#lines.get(key);
      if (!line) void this.#drain(key, new Set([member]));
      else if (line.size >= terms.maxQueue) throw new LockBusyError(key);
      else standInLine(key, line, member);
    });
  }

  async #drain(key: string, line: Set<Member>): Promise<void> {
    this.#lines.set(key, line);
    for (let members = takeFrom(line); members.length > 0; ) {
      const stillWaiting = await this.#round(key, members, line);
      members = stillWaiting.length > 0 ? stillWaiting : takeFrom(line);
    }
    this.#lines.delete(key);
  }

  /** Puts `members` in the queue on one ticket. Returns those that need another. */
  async #round(key: string, members: Member[], line: Set<Member>): Promise<Member[]> {
    const job = { group: this.#group, idempotent: this.#idempotent, payload: payloadOf(members) };
    const terms = strictestTerms(members);
    const waiter = new Waiter(key, terms, { job });
    try {
      const turn = await waiter.turn();
      if (turn.state === 'granted') {
        await lead(key, turn, members, takeFrom(line), {
          idempotent: this.#idempotent,
          isRerun: waiter.jobMayHaveRun,
        });
      } else {
        answerAll(key, members, JSON.parse(turn.result), waiter.jobMayHaveRun);
      }
      return [];
    } catch (error) {
      const wasWithdrawn = error instanceof LockBusyError || error === terms.signal?.reason;
      const quitters = members.filter(hasGivenUp);
      if (wasWithdrawn && quitters.length > 0) {
        for (const member of quitters) member.reject(reasonToQuit(key, member));
        return members.filter((member) => !quitters.includes(member));
      }
      for (const member of members) member.reject(error);
      return [];
    }
  }
}

/** Hands the group, in arrival order, to the first member. Resolves once the lock is on its way back, or lost. */
function lead(
  key: string,
  granted: Granted,
  members: Member[],
  latecomers: Member[],
  { idempotent, isRerun }: { idempotent: boolean; isRerun: boolean },
): Promise<unknown> {
  const [leader, ...followers] = members as [Member, ...Member[]];
  const grantedAtMs = nowMs();
  const lease = new HeldLease([granted.hold], grantedAtMs - leader.terms.startedAtMs);
  const parseJobs = (payload: string): unknown[] => JSON.parse(payload);
  const own = parseJobs(payloadOf(members));
  const late = parseJobs(payloadOf(latecomers));
  const taken = granted.jobs.map(([ticketId, payload]) => ({ ticketId, jobs: parseJobs(payload) }));
  const batches = [...taken.map(({ jobs }) => jobs).toSpliced(granted.earlierJobs ?? 0, 0, own), late];
  const serve: Lead['serve'] = (work) =>
    serveGroup(
      batches.flat() as never[],
      (jobs) => currentLease.run(lease, work, jobs),
      () => idempotent && !lease.signal.aborted,
    );

  return new Promise((done) => {
    let lastCall: NodeJS.Timeout | undefined;
    granted.hold.onLoss.add((loss) => {
      done(undefined);
      // Work that lost its lease often ends soon, with real results. If it hangs, only its leader hangs with it.
      lastCall = setTimeout(() => {
        for (const member of [...followers, ...latecomers])
          member.reject(new LockOutcomeUnknownError(key, loss));
      }, leader.terms.leaseMs);
    });
    const finish = async (entries: unknown[]): Promise<Answer> => {
      const workMs = Math.round(nowMs() - grantedAtMs);
      const outcomes = entries.map((entry) => encodeOutcome(entry, entries.length, workMs));
      const results = new Map(batches.map((jobs) => [jobs, jsonArray(outcomes.splice(0, jobs.length))]));
      const resultOf = (jobs: unknown[]): string => results.get(jobs) as string;
      // The results are real even if the lease was lost on the way, so they stand.
      const released = lease.end(taken.map(({ ticketId, jobs }): Parcel => [ticketId, resultOf(jobs)]));
      clearTimeout(lastCall);
      done(undefined);
      const [ofLeader, ...ofFollowers] = JSON.parse(resultOf(own));
      answerAll(key, followers, ofFollowers, isRerun);
      answerAll(key, latecomers, JSON.parse(resultOf(late)), false);
      await released;
      return toAnswer(key, leader, ofLeader, isRerun);
    };
    leader.resolve({ lease, serve, finish });
  });
}

function answerAll(key: string, members: Member[], outcomes: Outcome[], isRerun: boolean): void {
  for (const [index, member] of members.entries()) {
    try {
      member.resolve(toAnswer(key, member, outcomes[index] as Outcome, isRerun));
    } catch (error) {
      member.reject(error);
    }
  }
}

function toAnswer(key: string, member: Member, outcome: Outcome, isRerun: boolean): Answer {
  if ('error' in outcome) {
    const error = decodeError(outcome.error);
    // That this run failed says nothing about the earlier one.
    throw isRerun ? new LockOutcomeUnknownError(key, error) : error;
  }
  const waitedMs = Math.max(0, nowMs() - member.terms.startedAtMs - outcome.workMs);
  return { value: outcome.value, groupSize: outcome.groupSize, waitedMs };
}

function standInLine(key: string, line: Set<Member>, member: Member): void {
  const { signal, waitUntilMs } = member.terms;
  const quit = (): void => {
    line.delete(member);
    member.stopWatching?.();
    member.reject(reasonToQuit(key, member));
  };
  const timer = setTimeout(quit, msUntil(waitUntilMs));
  signal?.addEventListener('abort', quit);
  member.stopWatching = () => {
    clearTimeout(timer);
    signal?.removeEventListener('abort', quit);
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

/** A shared ticket is withdrawn as soon as any of its members gives up. */
function strictestTerms(members: Member[]): Terms {
  const all = members.map((member) => member.terms);
  if (all.length === 1) return all[0] as Terms;
  const signals = all.flatMap((terms) => terms.signal ?? []);
  return {
    ...(all[0] as Terms),
    waitUntilMs: Math.min(...all.map((terms) => terms.waitUntilMs)),
    signal: signals.length > 1 ? AbortSignal.any(signals) : signals[0],
  };
}

const hasGivenUp = ({ terms }: Member): boolean => msUntil(terms.waitUntilMs) <= 1 || !!terms.signal?.aborted;

const reasonToQuit = (key: string, { terms: { signal } }: Member): unknown =>
  signal?.aborted ? signal.reason : new LockBusyError(key);

const jsonArray = (elements: string[]): string => `[${elements.join(',')}]`;

const payloadOf = (members: Member[]): string => jsonArray(members.map((member) => member.payload));
