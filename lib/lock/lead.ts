import { nowMs } from '../clock.ts';
import { answer, type Caller, type Callers, payloadOf } from './backlog.ts';
import { LockOutcomeUnknownError } from './errors.ts';
import { HeldLease } from './held-lease.ts';
import { encodeResult, serveGroup } from './results.ts';
import type { Turn } from './waiter.ts';

/** In place of a request's id, for jobs that arrived in this process while it waited for the lock. */
const LATE = '';

/** The first caller serves everybody, in arrival order. Resolves once the lock is on its way back, or lost. */
export function lead(
  turn: Turn,
  callers: Callers,
  late: Caller[],
  putBack: (deferred: Caller[]) => void,
): Promise<void> {
  const { grant } = turn;
  const [leader, ...followers] = [...callers, ...late] as Callers;
  const [own, grantedAtMs] = [grant.request.id, nowMs()];
  const lease = new HeldLease();
  lease.waitedMs = grantedAtMs - leader.terms.startedAtMs;
  lease.note = turn.note && JSON.parse(turn.note);
  lease.add(grant);
  const ownFirst = turn.jobs.some(([id]) => id === own) ? [] : [[own, payloadOf(callers)] as const];
  const requests = [...ownFirst, ...turn.jobs, [LATE, payloadOf(late)] as const];
  const jobs = requests.map(([, payload]): unknown[] => JSON.parse(payload));
  const mayRetry = (): boolean => !!grant.terms.job?.idempotent && !grant.loss();
  let lastCall: NodeJS.Timeout | undefined;

  async function serveAndRelease(): Promise<void> {
    const { entries, note } = await serveGroup(jobs.flat(), (group) => leader.serve(group, lease), mayRetry);
    const workMs = Math.round(nowMs() - grantedAtMs);
    const encoded = entries.map((entry) => encodeResult(entry, entries.length, workMs));
    const byId = new Map(requests.map(([id], at) => [id, `[${encoded.splice(0, jobs[at]?.length)}]`]));
    const [ofLeader, ...ofFollowers] = [own, LATE].flatMap((id) => JSON.parse(byId.get(id) as string));
    // The results are real even if the lease was lost on the way, so they stand.
    const results = [...byId].filter(([id]) => id !== own && id !== LATE);
    const released = new Promise<unknown>((sent) =>
      lease.end({ results, note, onSent: () => sent(true) }).then(sent),
    );
    clearTimeout(lastCall);
    putBack([...(ofLeader.deferred ? answer([leader], [ofLeader]) : []), ...answer(followers, ofFollowers)]);
    // Lambda freezes the process once its request is answered, so the release goes first.
    if (!ofLeader.deferred) void released.then(() => answer([leader], [ofLeader]));
  }

  return new Promise((letNextFollow) => {
    grant.onLoss.add((loss) => {
      letNextFollow();
      // Work that lost its lease often ends soon, with real results. If it hangs, only its leader hangs with it.
      const error = new LockOutcomeUnknownError(grant.terms.key, loss);
      lastCall = setTimeout(
        () => followers.splice(0).map(({ reject }) => reject(error)),
        leader.terms.leaseMs,
      );
    });
    serveAndRelease().then(letNextFollow);
  });
}
