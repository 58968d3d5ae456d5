import { nowMs } from '../clock.ts';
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
  const [leader, ...followers] = [...local.queued, ...local.late] as Callers;
  const lease = new HeldLease();
  lease.add(held);
  lease.waitedMs = nowMs() - leader.terms.startedAtMs;
  lease.note = granted.note && JSON.parse(granted.note);
  let giveUpTimer: NodeJS.Timeout | undefined;

  async function serveAndRelease(): Promise<void> {
    // The results are real even if the lease was lost on the way, so they stand.
    const { localResults, results, note } = await serveEverybody(turn, local, lease);
    clearTimeout(giveUpTimer);
    const releaseSent = new Promise<unknown>((resolve) => {
      lease.end({ results, note, onSent: () => resolve(undefined) }).then(resolve);
    });
    if (localResults[0]?.deferred) return putBack(answerOrDefer([leader, ...followers], localResults));
    putBack(answerOrDefer(followers, localResults.slice(1)));
    // Lambda freezes the process once the leader is answered, so the release goes first.
    void releaseSent.then(() => answerOrDefer([leader], localResults));
  }

  /** Work that lost its lease often ends soon, with real results. If it hangs, only its leader hangs with it. */
  function giveUpOnFollowers(loss: Error): void {
    const error = new LockOutcomeUnknownError(held.terms.key, loss);
    for (const follower of followers.splice(0)) follower.reject(error);
  }

  return new Promise((resolve) => {
    held.onLoss.add((loss) => {
      giveUpTimer = setTimeout(giveUpOnFollowers, leader.terms.leaseMs, loss);
      resolve();
    });
    serveAndRelease().then(resolve);
  });
}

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
  const localResults = [...JSON.parse(resultsById.get(ownId) as string), ...JSON.parse(jsonArray(remaining))];
  resultsById.delete(ownId);
  return { localResults, results: [...resultsById], note };
}
