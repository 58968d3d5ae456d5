import * as v from 'valibot';
import { msUntil, nowMs } from '../clock.ts';
import { assertRenewed, firstLeaseMs, Grant } from './grant.ts';
import { HeldLease } from './held-lease.ts';
import type { Lease } from './lease.ts';
import { assertOptions, type Call, callEntries, type Policy, policyEntries } from './options.ts';
import { type Terms, termsFor } from './terms.ts';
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
  return resumeToken(options.token, termsFor(options));
}

export async function resumeToken(token: unknown, terms: Terms): Promise<HeldLease> {
  terms.signal?.throwIfAborted();
  const lease = new HeldLease(terms.signal);
  for (const handedOver of decodeToken(token))
    await lease.add(await lease.endIfFails(() => takeOver(handedOver, terms)));
  return lease;
}

async function takeOver({ key, id, fence, permits, keepUntilMs }: HandedOver, given: Terms): Promise<Grant> {
  const terms = { ...given, key, permits, minHoldMs: msUntil(keepUntilMs) };
  const request = terms.backend.request({ ...terms, keepMs: 0 });
  const askedAtMs = nowMs();
  const renewal = Promise.resolve(request.connect()).then(() =>
    request.renew(firstLeaseMs(askedAtMs, terms), id),
  );
  await assertRenewed(key, renewal).catch((error: unknown) => {
    request.close();
    throw error;
  });
  return new Grant(request, terms, fence, askedAtMs);
}
