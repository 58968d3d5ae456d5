import * as v from 'valibot';
import { batcher, type GroupIdentity, identityEntries } from './batcher.ts';
import type { Lease } from './lease.ts';
import {
  assertOptions,
  callEntries,
  type GroupedCall,
  type Policy,
  policyEntries,
  withInherited,
} from './options.ts';
import type { Serve } from './results.ts';

const groupedOptions = v.strictObject({ ...policyEntries, ...identityEntries });
const callOptions = v.strictObject({ ...callEntries, urgent: v.optional(v.boolean()) });

/** Returns a function that gets one job done under a lock, in a group with whatever else waits for it. */
export function grouped<Job, Result>(
  policy: Policy & GroupIdentity,
  serve: Serve<Job, Result, Lease>,
): (key: string, job: Job, call?: GroupedCall) => Promise<Result> {
  assertOptions(groupedOptions, policy);
  const fixed = withInherited(policy);
  const submit = batcher(policy);
  return async (key, job, call = {}) => {
    assertOptions(callOptions, call);
    return (await submit({ ...fixed, ...call, key }, job, serve)).result as Result;
  };
}
