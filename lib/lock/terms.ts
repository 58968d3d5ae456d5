import { hostname } from 'node:os';
import { MAX_INT32, nowMs } from '../clock.ts';
import type { Holder, Job } from './backend.ts';
import { LockBusyError } from './errors.ts';
import type { GroupedCall, Policy } from './options.ts';

/** The options of one call for one key, with their defaults. Times are on the clock of `nowMs`. */
export interface Terms extends Required<Omit<Policy, 'waitMs' | 'mode'>> {
  key: string;
  job?: Job;
  holder: Holder;
  isUrgent: boolean;
  signal?: AbortSignal;
  startedAtMs: number;
  waitUntilMs: number;
  deadlineMs: number;
}

const MAX_REMARK_LENGTH = 255;
/** Kept back from the wait, to do the work or to withdraw and answer. */
const RESERVE_MS = 500;
const HOST = hostname();

export function termsFor(key: string, options: Policy & GroupedCall): Terms {
  const { context } = options;
  const startedAtMs = nowMs();
  const remainingMs = context?.getRemainingTimeInMillis?.() ?? Number.POSITIVE_INFINITY;
  const waitMs = Math.min(options.waitMs ?? 10_000, remainingMs - Math.min(RESERVE_MS, remainingMs / 4));
  const remark = options.remark?.slice(0, MAX_REMARK_LENGTH);
  const { functionName, awsRequestId: requestId } = context ?? {};
  return {
    key,
    backend: options.backend,
    permits: options.permits ?? (options.mode === 'shared' ? MAX_INT32 : 1),
    leaseMs: options.leaseMs ?? 10_000,
    minHoldMs: options.minHoldMs ?? 0,
    maxHoldMs: options.maxHoldMs ?? 15 * 60_000,
    maxQueue: options.maxQueue ?? 10_000,
    signal: options.signal,
    isUrgent: options.urgent ?? false,
    startedAtMs,
    waitUntilMs: startedAtMs + waitMs,
    deadlineMs: startedAtMs + remainingMs,
    holder: { host: HOST, pid: process.pid, functionName, requestId, remark },
  };
}

/** Timers may fire up to a millisecond early. */
export const hasGivenUp = (terms: Terms): boolean =>
  nowMs() + 1 >= terms.waitUntilMs || !!terms.signal?.aborted;

export const reasonToGiveUp = ({ key, signal }: Terms): unknown =>
  signal?.aborted ? signal.reason : new LockBusyError(key);
