import { MAX_INT32, msUntil, nowMs, waitFor, within } from '../clock.ts';
import { CLAIM_WINDOW_MS, type Granted, type LockRequest, type Status } from './backend.ts';
import { LockBackendError, LockOutcomeUnknownError } from './errors.ts';
import { firstLeaseMs, Grant, leaseMsAt } from './grant.ts';
import { hasGivenUp, reasonToGiveUp, type Terms } from './terms.ts';

export type Turn = Granted & { grant: Grant };

/** A string is the result that another holder made. `mayHaveRun` says that an earlier one may have had the job. */
type Outcome = { turn: Turn | string; mayHaveRun: boolean };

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
 * forgotten is followed by another, at the back of the queue. An earlier wait `ahead` in this process watches
 * for both until it ends.
 */
export async function waitForTurn(terms: Terms, ahead?: Promise<unknown>): Promise<Outcome> {
  const { backend, key, holder, permits, isUrgent, signal, job } = terms;
  signal?.throwIfAborted();
  for (let mayHaveRun = false; ; ) {
    const keepMs = msUntil(terms.waitUntilMs) + GRACE_MS;
    const maxQueue = keepMs === GRACE_MS ? 0 : isUrgent ? MAX_INT32 : terms.maxQueue;
    const request = backend.request({ key, holder, permits, keepMs, maxQueue, isUrgent, signal, job });
    const ending = await attempt(request, terms, ahead);
    if (job)
      mayHaveRun ||= ending.state === 'missing' || ending.state === 'waiting' || request.wasInterrupted();
    if (ending.state === 'granted') return { turn: ending, mayHaveRun };
    request.close();
    if (ending.state === 'served') return { turn: ending.result, mayHaveRun };

    const failure = ending.cause ? new LockBackendError(key, ending.cause) : undefined;
    const mayRunAgain = !mayHaveRun || job?.idempotent;
    if (mayRunAgain && !failure && ending.state !== 'refused' && !hasGivenUp(terms)) continue;
    throw mayHaveRun ? new LockOutcomeUnknownError(key, failure) : (failure ?? reasonToGiveUp(terms));
  }
}

async function attempt(request: LockRequest, terms: Terms, ahead?: Promise<unknown>): Promise<Ending> {
  let isConnected = false;
  try {
    const connecting = request.connect();
    if (connecting) await inTime(connecting, terms);
    isConnected = true;
    return await follow(request, terms, ahead);
  } catch (cause) {
    if (!isConnected) return { state: 'refused', cause };
    // The call that failed may still arrive, so a withdrawal goes after it.
    const left = await within(GRACE_MS, request.leave()).catch(() => ({ state: 'missing' }));
    return { ...left, cause } as Ending;
  }
}

async function follow(request: LockRequest, terms: Terms, ahead?: Promise<unknown>): Promise<Ending> {
  const { signal, waitUntilMs } = terms;
  for (;;) {
    const askedAtMs = nowMs();
    const status = await inTime(request.enter(firstLeaseMs(askedAtMs, terms)), terms);
    if (status.state === 'granted') return accept(request, terms, status, askedAtMs);
    if (status.state !== 'waiting') return status;

    const checkAtMs = Math.min(nowMs() + Math.min(status.checkInMs, CHECK_INTERVAL_MS), waitUntilMs);
    if (ahead) await waitFor(Promise.allSettled([ahead]), msUntil(waitUntilMs), signal);
    const news = await waitFor(request.wait(), msUntil(checkAtMs), signal);
    if (news?.state === 'served') return news;
    if (hasGivenUp(terms)) return withdraw(request, terms);
    // When an offer has a while to run yet, the work need not wait for the claim's round trip.
    if (news?.claimByMs && msUntil(news.claimByMs) > CLAIM_WINDOW_MS / 2)
      return Object.assign(news, { grant: Grant.claim(request, terms, news.fence, news.claimByMs) });
  }
}

async function accept(request: LockRequest, terms: Terms, granted: Granted, atMs: number): Promise<Ending> {
  const isInTime = nowMs() < atMs + leaseMsAt(atMs, terms);
  // A grant that came with other callers' jobs must serve them, whatever its own caller wants by now.
  const isWanted = granted.jobs.length > 0 || !terms.signal?.aborted;
  if (isInTime && isWanted) return { ...granted, grant: new Grant(request, terms, granted.fence, atMs) };
  await inTime(request.leave(), terms);
  return { state: 'withdrawn' };
}

/** The limit is on waiting for a turn. A job that got its turn in time is given a lease to finish. */
async function withdraw(request: LockRequest, terms: Terms): Promise<Ending> {
  const left = (await inTime(request.leave(), terms)) as Ending;
  if (left.state !== 'waiting' || terms.isTaken) return left;
  const waitUntilMs = Math.min(nowMs() + terms.leaseMs, terms.deadlineMs - GRACE_MS);
  return follow(request, { ...terms, waitUntilMs, signal: undefined, isTaken: true });
}

function inTime<Reply>(reply: Promise<Reply>, terms: Terms): Promise<Reply> {
  const graceEndsAtMs = Math.max(terms.waitUntilMs, nowMs()) + (terms.job ? JOB_GRACE_MS : GRACE_MS);
  const answerByMs = Math.min(Math.max(graceEndsAtMs, terms.startedAtMs + FIRST_REPLY_MS), terms.deadlineMs);
  return within(Math.min(msUntil(answerByMs), MAX_INT32), reply);
}
