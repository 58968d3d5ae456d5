import * as v from 'valibot';
import { MAX_INT32, msUntil, nowMs } from '../clock.ts';
import { assertRenewed, firstLeaseMs, HeldKey } from './held-key.ts';
import { HeldLease } from './held-lease.ts';
import type { Lease } from './lease.ts';
import { type Call, callEntries, checkOptions, type Policy, policyEntries } from './options.ts';
import { termsFor } from './terms.ts';
import { decodeToken, type HandedOver } from './token.ts';

export interface ResumeOptions extends Pick<Policy, 'backend' | 'leaseMs' | 'maxHoldMs'>, Call {
  /** What `lease.handOver` returned. It works once. */
  token: string;
}

const { backend, leaseMs, maxHoldMs } = policyEntries;
const resumeOptions = v.strictObject({ backend, leaseMs, maxHoldMs, ...callEntries, token: v.string() });

/** Goes on holding a lock that was handed over. Rejects with `LockLostError` if that has expired or been resumed. */
export async function resume(options: ResumeOptions): Promise<Lease> {
  const { token, ...checked } = checkOptions(resumeOptions, options);
  return resumeToken(token, checked);
}

export async function resumeToken(token: unknown, options: Policy & Call): Promise<HeldLease> {
  options.signal?.throwIfAborted();
  const lease = new HeldLease(options.signal);
  for (const handedOver of decodeToken(token))
    lease.add(await takeOver(handedOver, options).catch((error) => lease.fail(error)));
  return lease;
}

async function takeOver(handedOver: HandedOver, options: Policy): Promise<HeldKey> {
  const { key, id, fence, permits, keepUntilMs } = handedOver;
  const terms = termsFor(key, { ...options, permits, minHoldMs: Math.min(msUntil(keepUntilMs), MAX_INT32) });
  const request = terms.backend.request({ ...terms, abandonAfterMs: 0 });
  const askedAtMs = nowMs();
  const renewal = Promise.resolve(request.connect()).then(() =>
    request.renew(firstLeaseMs(askedAtMs, terms), id),
  );
  await assertRenewed(key, renewal).catch((error: unknown) => {
    request.close();
    throw error;
  });
  return new HeldKey(request, terms, fence, askedAtMs);
}
