import { nowMs } from '../clock.ts';
import { GROUP_BYTES } from './backend.ts';
import { LockOutcomeUnknownError } from './errors.ts';
import type { Lease } from './lease.ts';
import type { SentResult } from './results.ts';
import { hasGivenUp, reasonToGiveUp, type Terms } from './terms.ts';

/** A job's result, with how it came about. */
export interface Answer<Result = unknown> {
  result: Result;
  groupSize: number;
  waitedMs: number;
  /** An earlier holder took the job and never answered, so it may have run there too. */
  mayHaveRunBefore: boolean;
}

/** A caller in this process, until it has an answer. */
export interface Caller {
  terms: Terms;
  payload: string;
  mayHaveRun?: boolean;
  wasDeferred?: boolean;
  /** Serves a group on this caller's behalf, should it get the lock. */
  serve(jobs: unknown[], lease: Lease): unknown;
  resolve(answer: Answer): void;
  reject(error: unknown): void;
}

export type Callers = [first: Caller, ...Caller[]];

/** That this run failed says nothing about an earlier one. */
export function fail({ terms, mayHaveRun, reject }: Caller, error = reasonToGiveUp(terms)): void {
  reject(mayHaveRun ? new LockOutcomeUnknownError(terms.key, error) : error);
}

export const payloadOf = (callers: Caller[]): string => `[${callers.map(({ payload }) => payload)}]`;

/** Returns the callers whose jobs were deferred. */
export function answer(callers: Caller[], results: SentResult[]): Caller[] {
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

/** The callers that wait in this process for its next request. */
export class Backlog {
  callers = new Set<Caller>();
  isDraining = false;

  /** Removes the first callers, as many as fit one request. */
  take(): Caller[] {
    const taken: Caller[] = [];
    let size = 0;
    for (const caller of this.callers) {
      if (size >= GROUP_BYTES / 2) break;
      size += caller.payload.length;
      this.callers.delete(caller);
      taken.push(caller);
    }
    return taken;
  }

  /** Callers whose jobs did not run go first, if they still want to. */
  putBack(callers: Caller[]): void {
    const patient = callers.filter((caller) => !hasGivenUp(caller.terms) || fail(caller));
    if (patient.length > 0) this.callers = new Set([...patient, ...this.callers]);
  }
}
