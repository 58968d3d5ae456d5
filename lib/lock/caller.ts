import { nowMs } from '../clock.ts';
import { LockOutcomeUnknownError } from './errors.ts';
import type { Lease } from './lease.ts';
import type { SentResult } from './results.ts';
import { reasonToGiveUp, type Terms } from './terms.ts';

/** A job's result, with how it came about. */
export interface Answer<Result = unknown> {
  result: Result;
  groupSize: number;
  waitedMs: number;
  /** An earlier holder took the job and never answered, so it may have run there too. */
  mayHaveRunBefore: boolean;
}

/** Somebody in this process who has submitted a job and has no answer yet. */
export interface Caller {
  terms: Terms;
  /** The job, as JSON. */
  payload: string;
  mayHaveRun?: boolean;
  wasDeferred?: boolean;
  /** Serves a group on this caller's behalf, should it get the lock. */
  serve(jobs: unknown[], lease: Lease): unknown;
  resolve(answer: Answer): void;
  reject(error: unknown): void;
}

export type Callers = [first: Caller, ...Caller[]];

export const jsonArray = (elements: string[]): string => `[${elements.join(',')}]`;

export const payloadOf = (callers: Caller[]): string => jsonArray(callers.map(({ payload }) => payload));

/** That this run failed says nothing about an earlier one. */
export function fail({ terms, mayHaveRun, reject }: Caller, error = reasonToGiveUp(terms)): void {
  reject(mayHaveRun ? new LockOutcomeUnknownError(terms.key, error) : error);
}

/** Gives each caller its result. Returns those whose jobs were deferred, which go on waiting. */
export function answerOrDefer(callers: Caller[], results: SentResult[]): Caller[] {
  for (const [index, caller] of callers.entries()) {
    const { value, error, deferred, groupSize, workMs } = results[index] as SentResult;
    const waitedMs = Math.max(0, nowMs() - caller.terms.startedAtMs - workMs);
    caller.wasDeferred = deferred;
    if (deferred) continue;
    if (error) fail(caller, Object.assign(new Error(), error));
    else caller.resolve({ result: value, groupSize, waitedMs, mayHaveRunBefore: !!caller.mayHaveRun });
  }
  return callers.filter(({ wasDeferred }) => wasDeferred);
}
