import { AsyncLocalStorage } from 'node:async_hooks';
import * as v from 'valibot';
import { msUntil, nowMs, waitFor } from '../clock.ts';
import type { LockBackend } from './backend.ts';
import { LockBusyError } from './errors.ts';
import type { Grant } from './grant.ts';
import { HeldLease } from './held-lease.ts';
import type { Lease } from './lease.ts';
import { assertKey, assertOptions, type Call, callEntries, type Policy, policyEntries } from './options.ts';
import { reasonToGiveUp, type Terms, termsFor } from './terms.ts';
import { type Turn, waitForTurn } from './waiter.ts';

export type Keys = string | readonly string[];

export interface AcquireOptions extends Policy, Call {
  key: Keys;
  /** A lease that the caller holds. Its keys are entered again instead of waited for. */
  within?: Lease;
}

type Work<Result> = (lease: Lease) => Result | Promise<Result>;

export const keysSchema = v.union([v.string(), v.array(v.string())]);
const within = v.optional(v.instance(HeldLease));
const acquireOptions = v.strictObject({ ...policyEntries, ...callEntries, key: keysSchema, within });

/** The lease that the running code is inside of. */
export const currentLease = new AsyncLocalStorage<Lease>();

/** What `acquire` has returned to the running code inside a lease. Its next re-entry need not wait for those. */
const acquiredHere = new AsyncLocalStorage<{ lease?: HeldLease }[]>();

/** Waits for the lock. Release the lease yourself, or declare it with `await using`. */
export async function acquire(options: AcquireOptions): Promise<Lease> {
  assertOptions(acquireOptions, options);
  const acquiring = acquireKeys(options);
  const acquired: { lease?: HeldLease } = {};
  if (options.within ?? options.context?.lock ?? currentLease.getStore()) {
    const earlier = acquiredHere.getStore()?.filter(({ lease }) => lease && !lease.isReleased) ?? [];
    acquiredHere.enterWith([...earlier, acquired]);
  }
  acquired.lease = await acquiring;
  return acquired.lease;
}

/** Takes the lock only if it is free and nobody waits for it. */
export function tryAcquire(options: Omit<AcquireOptions, 'waitMs'>): Promise<Lease | undefined> {
  const acquiring = acquire({ ...options, waitMs: 0 });
  return acquiring.catch((error) => (error instanceof LockBusyError ? undefined : Promise.reject(error)));
}

/** Runs `work` under the lock. Rejects with `LockLostError` if the lease ended before the work did. */
export async function withLock<Result>(options: AcquireOptions, work: Work<Result>): Promise<Result> {
  assertOptions(acquireOptions, options);
  const lease = await acquireKeys(options);
  const result = await runUnder(lease, work);
  await lease.release();
  return result;
}

export async function runUnder<Result>(lease: HeldLease, work: Work<Result>): Promise<Result> {
  try {
    return await currentLease.run(lease, work, lease);
  } catch (error) {
    return lease.fail(error);
  }
}

export async function acquireKeys(options: AcquireOptions): Promise<HeldLease> {
  // Everybody takes keys in the same order, so nobody waits in a circle.
  const keys = Array.isArray(options.key) ? [...new Set(options.key)].sort() : [options.key];
  if (keys.length === 0) throw new TypeError('A lock needs at least one key');
  keys.forEach(assertKey);
  const first = termsFor(keys[0], options);
  const lease = new HeldLease(options.signal, leasesAround(options.within ?? options.context?.lock));
  try {
    for (const key of keys) {
      const terms = { ...first, key };
      const held = lease.outerGrantFor(terms);
      if (held) await reenter(lease, held, terms);
      else lease.add(await waitForKey(terms));
    }
    for (const grant of lease.grants) if (grant.loss()) throw grant.loss();
  } catch (error) {
    return lease.fail(error);
  }
  lease.waitedMs = nowMs() - first.startedAtMs;
  return lease;
}

function leasesAround(given?: Lease): HeldLease[] {
  const innermost = [given, currentLease.getStore()].filter((each) => each instanceof HeldLease);
  if (innermost.length === 0) return innermost;
  return [...new Set(innermost.flatMap((each) => [each, ...each.outer]))].filter((each) => !each.isReleased);
}

async function reenter(lease: HeldLease, grant: Grant, terms: Terms): Promise<void> {
  if (terms.permits < grant.terms.permits)
    throw new TypeError('A key that is held shared, or with more permits, cannot be re-entered with fewer');
  const own = [...lease.outer, ...(acquiredHere.getStore() ?? []).flatMap((each) => each.lease ?? [])];
  lease.grants.push(grant);
  await waitFor(grant.reentries.enter(lease, own), msUntil(terms.waitUntilMs), terms.signal);
  if (!grant.reentries.inside.includes(lease)) throw reasonToGiveUp(terms);
}

/** For each backend and key, the wait that this process began last. */
const lastWaits = new WeakMap<LockBackend, Map<string, Promise<unknown>>>();

async function waitForKey(terms: Terms): Promise<Grant> {
  const byKey = lastWaits.get(terms.backend) ?? new Map<string, Promise<unknown>>();
  const waiting = waitForTurn(terms, byKey.get(terms.key));
  lastWaits.set(terms.backend, byKey.set(terms.key, waiting));
  try {
    // Only a waiter with a job can be served.
    return ((await waiting).turn as Turn).grant;
  } finally {
    if (byKey.get(terms.key) === waiting) byKey.delete(terms.key);
  }
}
