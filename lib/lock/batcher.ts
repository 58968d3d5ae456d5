import { AsyncResource } from 'node:async_hooks';
import { hash, randomUUID } from 'node:crypto';
import * as v from 'valibot';
import { Backlog } from './backlog.ts';
import type { Answer, Caller } from './caller.ts';
import { LockBusyError } from './errors.ts';
import type { Lease } from './lease.ts';
import { assertKey, type GroupedCall, type Policy } from './options.ts';
import { currentLease } from './scope.ts';
import { termsFor } from './terms.ts';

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

/** Gets jobs served under a lock, by this process or another. */
export function batcher({ name = randomUUID(), idempotent = false }: GroupIdentity): Submit {
  const identity = { group: hash('sha256', name).slice(0, 16), idempotent };
  const backlogs = new Map<string, Backlog>();

  return (call, job, serve) => {
    assertKey(call.key);
    call.signal?.throwIfAborted();
    const terms = termsFor(call.key, call);
    const payload = JSON.stringify(job) ?? 'null';
    if (Buffer.byteLength(payload) > MAX_JOB_BYTES) throw new RangeError('A job is at most 1 MiB of JSON');
    // Jobs share a place in the queue only with others that wait on the same terms.
    const kind = `${terms.isUrgent} ${terms.permits} ${terms.key}`;
    const backlog = backlogs.get(kind) ?? new Backlog(identity, () => backlogs.delete(kind));
    if (backlog.isFullFor(terms)) throw new LockBusyError(terms.key);

    // Should this caller lead a group, `serve` runs in its async context.
    const scope = new AsyncResource('stocklock');
    const serveInScope: Caller['serve'] = (jobs, lease) =>
      scope.runInAsyncScope(() => currentLease.run(lease, serve, jobs as never, lease));
    backlogs.set(kind, backlog);
    return backlog.answer({ terms, payload, serve: serveInScope });
  };
}
