import * as v from 'valibot';
import { batcher, type GroupIdentity, identityEntries } from './batcher.ts';
import type { Lease } from './lease.ts';
import {
  callEntries,
  checkOptions,
  type GroupedCall,
  type Policy,
  policyEntries,
  urgentEntries,
} from './options.ts';
import type { Serve } from './results.ts';

const groupedOptions = v.strictObject({ ...policyEntries, ...identityEntries });
const callOptions = v.strictObject({ ...callEntries, ...urgentEntries });

/** Returns a function that gets one job done under a lock, in a group with whatever else waits for it. */
export function grouped<Job, Result>(
  policy: Policy & GroupIdentity,
  serve: Serve<Job, Result, Lease>,
): (key: string, job: Job, call?: GroupedCall) => Promise<Result> {
  const checked = checkOptions(groupedOptions, policy);
  const submit = batcher(policy);
  return async (key, job, call = {}) => {
    const answer = await submit({ ...checked, ...checkOptions(callOptions, call), key }, job, serve);
    return answer.result as Result;
  };
}
