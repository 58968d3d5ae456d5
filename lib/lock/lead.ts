import { nowMs } from '../clock.ts';
import type { Release } from './backend.ts';
import { answerOrDefer, type Caller, type Callers, jsonArray, payloadOf } from './caller.ts';
import { LockOutcomeUnknownError } from './errors.ts';
import { HeldLease } from './held-lease.ts';
import { encodeResult, type SentResult, serveGroup } from './results.ts';
import type { Turn } from './waiter.ts';

/** The callers in this process. The first leads the group: its `serve` runs everybody's jobs. */
type Local = { queued: Callers; late: Caller[] };

/**
 * Serves a group and releases the lock with its results. The `late` callers came while the `queued` ones
 * waited. Resolves once the release has begun, or the lease is lost.
 */
export function lead(turn: Turn, local: Local, putBack: (deferred: Caller[]) => void): Promise<void> {
  const { held, granted } = turn;
  const [leader] = local.queued;
  let followers = [...local.queued.slice(1), ...local.late];
  const lease = new HeldLease();
  lease.add(held);
  lease.waitedMs = nowMs() - leader.terms.startedAtMs;
  lease.note = granted.note && JSON.parse(granted.note);
  let giveUpTimer: NodeJS.Timeout | undefined;

  async function serveAndRelease(): Promise<void> {
    // The results are real even if the lease was lost on the way, so they stand.
    const { localResults, results, note } = await serveEverybody(turn, local, lease);
    const releaseSent = releaseUntilSent(lease, { results, note });
    // Only now, since the release may be the first to notice a loss.
    clearTimeout(giveUpTimer);
    const [leaderResult, ...followerResults] = localResults as [SentResult, ...SentResult[]];
    const deferred = answerOrDefer(followers, followerResults);
    const answerLeader = (): Caller[] => answerOrDefer([leader], [leaderResult]);
    if (leaderResult.deferred) deferred.unshift(...answerLeader());
    // Lambda freezes the process once the leader is answered, so the release goes first.
    else void releaseSent.then(answerLeader);
    putBack(deferred);
  }

  /** Work that lost its lease often ends soon, with real results. If it hangs, only its leader hangs with it. */
  function giveUpOnFollowers(loss: Error): void {
    const error = new LockOutcomeUnknownError(held.terms.key, loss);
    for (const follower of followers) follower.reject(error);
    followers = [];
  }

  return new Promise((resolve) => {
    held.onLoss.add((loss) => {
      giveUpTimer = setTimeout(giveUpOnFollowers, leader.terms.leaseMs, loss);
      resolve();
    });
    serveAndRelease().then(resolve);
  });
}

/** Resolves once the release has left the process, which may be before its reply. */
const releaseUntilSent = (lease: HeldLease, release: Release): Promise<void> =>
  new Promise((onSent) => lease.end({ ...release, onSent }).then(() => onSent()));

/** Runs all jobs in the order of their arrival. `results` are for the requests of other processes. */
async function serveEverybody(
  { held, granted }: Turn,
  { queued, late }: Local,
  lease: HeldLease,
): Promise<{ localResults: SentResult[]; results: [id: string, result: string][]; note?: string }> {
  const startedAtMs = nowMs();
  const ownId = held.request.id;
  const payloads = [...granted.jobs];
  if (!payloads.some(([id]) => id === ownId)) payloads.unshift([ownId, payloadOf(queued)]);
  const requests = payloads.map(([id, payload]) => ({ id, jobs: JSON.parse(payload) as unknown[] }));
  const { entries, note } = await serveGroup(
    [...requests.flatMap(({ jobs }) => jobs), ...JSON.parse(payloadOf(late))],
    (jobs) => queued[0].serve(jobs, lease),
    () => !!held.terms.job?.idempotent && !held.loss(),
  );

  const workMs = Math.round(nowMs() - startedAtMs);
  const remaining = entries.map((entry) => encodeResult(entry, entries.length, workMs));
  const resultsById = new Map<string, string>();
  for (const { id, jobs } of requests) resultsById.set(id, jsonArray(remaining.splice(0, jobs.length)));
  const queuedResults: SentResult[] = JSON.parse(resultsById.get(ownId) as string);
  const lateResults: SentResult[] = JSON.parse(jsonArray(remaining));
  resultsById.delete(ownId);
  return { localResults: [...queuedResults, ...lateResults], results: [...resultsById], note };
}
