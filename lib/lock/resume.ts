import * as v from 'valibot';
import { msUntil, nowMs } from '../clock.ts';
import { LockBackendError, LockLostError } from './errors.ts';
import { Grant, leaseMsAt } from './grant.ts';
import { HeldLease } from './held-lease.ts';
import type { Lease } from './lease.ts';
import {
  assertOptions,
  type Call,
  callEntries,
  type Policy,
  policyEntries,
  type Terms,
  termsFor,
} from './options.ts';
import { decodeToken, type HandedOver } from './token.ts';

export interface ResumeOptions extends Pick<Policy, 'backend' | 'leaseMs' | 'maxHoldMs'>, Call {
  /** What `lease.handOver` returned. It works once. */
  token: string;
}

const { backend, leaseMs, maxHoldMs } = policyEntries;
const resumeOptions = v.strictObject({ backend, leaseMs, maxHoldMs, ...callEntries, token: v.string() });

/** Goes on holding a lock that was handed over. Rejects with `LockLostError` if that has expired or been resumed. */
export async function resume(options: ResumeOptions): Promise<Lease> {
  assertOptions(resumeOptions, options);
  return resumeToken(options.token, termsFor(options, options));
}

export async function resumeToken(token: unknown, terms: Terms): Promise<HeldLease> {
  terms.signal?.throwIfAborted();
  const lease = new HeldLease(terms.signal);
  try {
    for (const handedOver of decodeToken(token)) await lease.add(await takeOver(handedOver, terms));
  } catch (error) {
    await lease.end();
    throw error;
  }
  return lease;
}

async function takeOver({ key, id, fence, permits, keepUntilMs }: HandedOver, given: Terms): Promise<Grant> {
  const terms = { ...given, permits, minHoldMs: msUntil(keepUntilMs) };
  const request = terms.backend.request({ key, holder: terms.holder, permits, keepMs: 0, maxQueue: 0 });
  const askedAtMs = nowMs();
  const failure = await request.renew(Math.max(leaseMsAt(askedAtMs, terms), terms.minHoldMs), id).then(
    (isOurs) => (isOurs ? undefined : new LockLostError(key)),
    (cause: unknown) => new LockBackendError(key, cause),
  );
  if (!failure) return new Grant(key, fence, request, terms, askedAtMs);
  request.close();
  throw failure;
}
