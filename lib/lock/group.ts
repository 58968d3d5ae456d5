import { createHash, randomUUID } from 'node:crypto';
import * as v from 'valibot';
import { Batcher } from './batcher.ts';
import type { Lease } from './lease.ts';
import {
  assertOptions,
  callEntries,
  type GroupedCall,
  type Policy,
  policyEntries,
  termsFor,
} from './options.ts';
import type { Serve } from './results.ts';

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
const groupedOptions = v.strictObject({ ...policyEntries, ...identityEntries });
const callOptions = v.strictObject({ ...callEntries, urgent: v.optional(v.boolean()) });

export function batcherFor({ name = randomUUID(), idempotent = false }: GroupIdentity): Batcher {
  const group = createHash('sha256').update(name);
  return new Batcher(group.digest('hex').slice(0, 16), idempotent);
}

/** Returns a function that gets one job done under a lock, in a group with whatever else waits for it. */
export function grouped<Job, Result>(
  options: Policy & GroupIdentity,
  serve: Serve<Job, Result, Lease>,
): (key: string, job: Job, call?: GroupedCall) => Promise<Result> {
  assertOptions(groupedOptions, options);
  const batcher = batcherFor(options);
  return async (key, job, call = {}) => {
    assertOptions(callOptions, call);
    return (await batcher.submit(key, job, termsFor(options, call), serve)).result as Result;
  };
}
