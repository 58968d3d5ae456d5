import { MAX_INT32, msUntil, nowMs, waitFor, within } from '../clock.ts';
import { CLAIM_WINDOW_MS, type Granted, type LockRequest, type Status } from './backend.ts';
import { LockBackendError, LockOutcomeUnknownError } from './errors.ts';
import { firstLeaseMs, Grant, leaseMsAt } from './grant.ts';
import { hasGivenUp, type KeyTerms, reasonToGiveUp } from './terms.ts';

export interface Waiter extends KeyTerms {
  /** An earlier waiter of this process. Until that has settled, it does the watching for both. */
  ahead?: Promise<unknown>;
  /** A holder has its job, so it is too late to withdraw. */
  isTaken?: boolean;
}

export type Turn = Granted & { grant: Grant };

/** How a request ended. `cause` is a failure of the backend. */
type Ending = Turn | (Exclude<Status, Granted> & { cause?: unknown });

/** The longest that a lost wake-up or a dead waiter goes unnoticed. */
const CHECK_INTERVAL_MS = 1000;
/** However short the wait, the server gets this long to answer the first call. */
const FIRST_REPLY_MS = 2000;
/** How far past the end of its wait a waiter listens for a reply. */
const GRACE_MS = 250;
/** Only the reply can tell whether a job ran, which is worth a longer wait. */
const JOB_GRACE_MS = 3000;

/**
 * Resolves when the waiter holds its key, or another holder has served its job. A request that is skipped or
 * forgotten is followed by another, at the back of the queue; `mayHaveRun` says that a holder may have had it.
 */
export async function waitForTurn(waiter: Waiter): Promise<[turn: Turn | string, mayHaveRun: boolean]> {
  const { backend, key, job } = waiter;
  waiter.signal?.throwIfAborted();
  for (let mayHaveRun = false; ; ) {
    const waitMs = msUntil(waiter.waitUntilMs);
    const maxQueue = waitMs === 0 ? 0 : waiter.isUrgent ? MAX_INT32 : waiter.maxQueue;
    const request = backend.request({ ...waiter, keepMs: waitMs + GRACE_MS, maxQueue });
    const ending = await attempt(request, waiter);
    if (job)
      mayHaveRun ||= ending.state === 'missing' || ending.state === 'waiting' || request.wasInterrupted();
    if (ending.state === 'granted') return [ending, mayHaveRun];
    request.close();
    if (ending.state === 'served') return [ending.result, mayHaveRun];

    const failure = ending.cause ? new LockBackendError(key, ending.cause) : undefined;
    const mayRunAgain = !mayHaveRun || job?.idempotent;
    if (mayRunAgain && !failure && ending.state !== 'refused' && !hasGivenUp(waiter)) continue;
    throw mayHaveRun ? new LockOutcomeUnknownError(key, failure) : (failure ?? reasonToGiveUp(waiter));
  }
}

async function attempt(request: LockRequest, waiter: Waiter): Promise<Ending> {
  let isConnected = false;
  try {
    const connecting = request.connect();
    if (connecting) await inTime(connecting, waiter);
    isConnected = true;
    return await follow(request, waiter);
  } catch (cause) {
    if (!isConnected) return { state: 'refused', cause };
    // The call that failed may still arrive, so a withdrawal goes after it.
    const left = await within(GRACE_MS, request.leave()).catch(() => ({ state: 'missing' }));
    return { ...left, cause } as Ending;
  }
}

async function follow(request: LockRequest, waiter: Waiter): Promise<Ending> {
  const { ahead, signal, waitUntilMs } = waiter;
  for (;;) {
    const askedAtMs = nowMs();
    const status = await inTime(request.enter(firstLeaseMs(askedAtMs, waiter)), waiter);
    if (status.state === 'granted') return accept(request, waiter, status, askedAtMs);
    if (status.state !== 'waiting') return status;

    const checkAtMs = Math.min(nowMs() + Math.min(status.checkInMs, CHECK_INTERVAL_MS), waitUntilMs);
    if (ahead) await waitFor(ahead, msUntil(waitUntilMs), signal);
    const news = await waitFor(request.wait(), msUntil(checkAtMs), signal);
    if (news?.state === 'served') return news;
    if (hasGivenUp(waiter)) return withdraw(request, waiter);
    // When an offer has a while to run yet, the work need not wait for the claim's round trip.
    if (news?.claimByMs && msUntil(news.claimByMs) > CLAIM_WINDOW_MS / 2)
      return { ...news, grant: Grant.claim(request, waiter, news.fence, news.claimByMs) };
  }
}

async function accept(request: LockRequest, waiter: Waiter, granted: Granted, atMs: number): Promise<Ending> {
  const isInTime = nowMs() < atMs + leaseMsAt(atMs, waiter);
  // A grant that came with other callers' jobs must serve them, whatever its own caller wants by now.
  const isWanted = granted.jobs.length > 0 || !waiter.signal?.aborted;
  if (isInTime && isWanted) return { ...granted, grant: new Grant(request, waiter, granted.fence, atMs) };
  await inTime(request.leave(), waiter);
  return { state: 'withdrawn' };
}

/** The limit is on waiting for a turn. A job that got its turn in time is given a lease to finish. */
async function withdraw(request: LockRequest, waiter: Waiter): Promise<Ending> {
  const left = (await inTime(request.leave(), waiter)) as Ending;
  if (left.state !== 'waiting' || waiter.isTaken) return left;
  const waitUntilMs = Math.min(nowMs() + waiter.leaseMs, waiter.deadlineMs - GRACE_MS);
  return follow(request, { ...waiter, waitUntilMs, signal: undefined, isTaken: true });
}

function inTime<Reply>(reply: Promise<Reply>, waiter: Waiter): Promise<Reply> {
  const graceEndsAtMs = Math.max(waiter.waitUntilMs, nowMs()) + (waiter.job ? JOB_GRACE_MS : GRACE_MS);
  const answerByMs = Math.min(
    Math.max(graceEndsAtMs, waiter.startedAtMs + FIRST_REPLY_MS),
    waiter.deadlineMs,
  );
  return within(Math.min(msUntil(answerByMs), MAX_INT32), reply);
}
