import { AsyncResource } from 'node:async_hooks';
import { hash, randomUUID } from 'node:crypto';
import * as v from 'valibot';
import { msUntil, waitFor } from '../clock.ts';
import { currentLease } from './acquire.ts';
import { type Answer, answer, Backlog, type Caller, type Callers, fail, payloadOf } from './backlog.ts';
import { LockBusyError } from './errors.ts';
import { lead } from './lead.ts';
import type { Lease } from './lease.ts';
import { assertKey, type GroupedCall, type Policy } from './options.ts';
import { hasGivenUp, type Terms, termsFor } from './terms.ts';
import { waitForTurn } from './waiter.ts';

export interface GroupIdentity {
  /**
   * A holder takes only the jobs of its own name. Change it when the jobs' shape changes. Without one, jobs
   * are grouped only with others of the same handler in the same process.
   */
  name?: string;
  /** Declares that a job may run twice, so that it is retried when its holder dies. Default false. */
  idempotent?: boolean;
}

export const identityEntries = { name: v.optional(v.string()), idempotent: v.optional(v.boolean()) };

type Submit = (
  call: Policy & GroupedCall & { key: string },
  job: unknown,
  serve: (jobs: never, lease: Lease) => unknown,
) => Promise<Answer>;

const MAX_JOB_BYTES = 1024 * 1024;

/**
 * Gets jobs served under a lock, by this process or another. For each key, a process has one request in the
 * queue for its urgent jobs and one for the rest. Jobs that arrive meanwhile share the next.
 */
export function batcher({ name = randomUUID(), idempotent = false }: GroupIdentity): Submit {
  const group = hash('sha256', name).slice(0, 16);
  const backlogs = new Map<string, Backlog>();

  async function drain(line: string, backlog: Backlog): Promise<void> {
    if (backlog.isDraining) return;
    backlog.isDraining = true;
    while (backlog.callers.size > 0) await send(backlog.take() as Callers, line, backlog);
    backlog.isDraining = false;
    if (backlogs.get(line) === backlog) backlogs.delete(line);
  }

  /** Queues `callers` as one request. Resolves when the next may follow. */
  async function send(callers: Callers, line: string, backlog: Backlog): Promise<void> {
    const putBack = (returning: Caller[]): void => {
      backlog.putBack(returning);
      void drain(line, backlog);
    };
    const terms = { ...sharedTerms(callers), job: { group, idempotent, payload: payloadOf(callers) } };
    try {
      const { turn, mayHaveRun } = await waitForTurn(terms);
      for (const caller of callers) caller.mayHaveRun ||= mayHaveRun;
      if (typeof turn === 'string') putBack(answer(callers, JSON.parse(turn)));
      else await lead(turn, callers, backlog.take(), putBack);
    } catch (error) {
      const wasWithdrawn = error instanceof LockBusyError || error === terms.signal?.reason;
      if (wasWithdrawn && callers.some((caller) => hasGivenUp(caller.terms))) putBack(callers);
      else for (const caller of callers) fail(caller, error);
    }
  }

  return (call, job, serve) => {
    assertKey(call.key);
    call.signal?.throwIfAborted();
    const terms = termsFor(call.key, call);
    const payload = JSON.stringify(job) ?? 'null';
    if (Buffer.byteLength(payload) > MAX_JOB_BYTES) throw new RangeError('A job is at most 1 MiB of JSON');
    const line = `${terms.isUrgent} ${terms.permits} ${terms.key}`;
    const backlog = backlogs.get(line) ?? new Backlog();
    if (backlog.isDraining && backlog.callers.size >= terms.maxQueue && !terms.isUrgent)
      throw new LockBusyError(terms.key);

    const scope = new AsyncResource('stocklock');
    const serveInScope: Caller['serve'] = (jobs, lease) =>
      scope.runInAsyncScope(() => currentLease.run(lease, serve, jobs as never, lease));
    const caller = { terms, payload, serve: serveInScope } as Caller;
    const answered = new Promise<Answer>((resolve, reject) => Object.assign(caller, { resolve, reject }));
    // Once its job is in a request, it is the request that gives up.
    const leave = (): unknown => backlog.callers.delete(caller) && fail(caller);
    waitFor(answered, msUntil(terms.waitUntilMs), terms.signal).then(leave, leave);
    backlog.callers.add(caller);
    backlogs.set(line, backlog);
    void drain(line, backlog);
    return answered;
  };
}

/** A shared request is withdrawn as soon as any of its callers gives up. A deferred job has queued once already. */
function sharedTerms(callers: Callers): Terms {
  const [{ terms, wasDeferred = false }] = callers;
  const signals = callers.flatMap((caller) => caller.terms.signal ?? []);
  return {
    ...terms,
    isUrgent: terms.isUrgent || wasDeferred,
    maxQueue: Math.max(...callers.map((caller) => caller.terms.maxQueue)),
    waitUntilMs: Math.min(...callers.map((caller) => caller.terms.waitUntilMs)),
    signal: signals.length > 1 ? AbortSignal.any(signals) : signals[0],
  };
}
