import * as v from 'valibot';
import { msUntil, nowMs, waitFor } from '../clock.ts';
import type { LockBackend } from './backend.ts';
import { LockBusyError } from './errors.ts';
import type { HeldKey } from './held-key.ts';
import { HeldLease } from './held-lease.ts';
import type { Lease } from './lease.ts';
import { assertKey, type Call, callEntries, checkOptions, type Policy, policyEntries } from './options.ts';
import { currentLease, leasesAcquiredHere, leasesAround, reserveSlotInCallersScope } from './scope.ts';
import { reasonToGiveUp, type Terms, termsFor } from './terms.ts';
import { Waiter } from './waiter.ts';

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

/** Waits for the lock. Release the lease yourself, or declare it with `await using`. */
export async function acquire(options: AcquireOptions): Promise<Lease> {
  return acquireInCallersScope(checkOptions(acquireOptions, options));
}

async function acquireInCallersScope(options: AcquireOptions): Promise<Lease> {
  const acquiring = acquireKeys(options);
  const outer = options.within ?? options.context?.lock ?? currentLease.getStore();
  if (!outer) return acquiring;
  const slot = reserveSlotInCallersScope();
  slot.lease = await acquiring;
  return slot.lease;
}

/** Takes the lock only if it is free and nobody waits for it. */
export async function tryAcquire(options: Omit<AcquireOptions, 'waitMs'>): Promise<Lease | undefined> {
  const acquiring = acquireInCallersScope({ ...checkOptions(acquireOptions, options), waitMs: 0 });
  return acquiring.catch((error) => (error instanceof LockBusyError ? undefined : Promise.reject(error)));
}

/** Runs `work` under the lock. Rejects with `LockLostError` if the lease ended before the work did. */
export async function withLock<Result>(options: AcquireOptions, work: Work<Result>): Promise<Result> {
  checkOptions(acquireOptions, options);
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
  const firstTerms = termsFor(keys[0], options);
  const lease = new HeldLease(options.signal, leasesAround(options.within ?? options.context?.lock));
  // Read now, because a call that started beside this one may have its lease after the first await.
  const callersLeases = [...lease.outer, ...leasesAcquiredHere()];
  try {
    for (const key of keys) {
      const terms = { ...firstTerms, key };
      const held = lease.heldOutside(terms);
      if (held) await reenter(lease, held, terms, callersLeases);
      else lease.add(await waitForKey(terms));
    }
    for (const held of lease.heldKeys) if (held.loss()) throw held.loss();
  } catch (error) {
    return lease.fail(error);
  }
  lease.waitedMs = nowMs() - firstTerms.startedAtMs;
  return lease;
}

async function reenter(lease: HeldLease, held: HeldKey, terms: Terms, callersLeases: Lease[]): Promise<void> {
  if (terms.permits < held.terms.permits)
    throw new TypeError('A key that is held shared, or with more permits, cannot be re-entered with fewer');
  lease.heldKeys.push(held);
  await waitFor(held.reentries.enter(lease, callersLeases), msUntil(terms.waitUntilMs), terms.signal);
  if (!held.reentries.inside.includes(lease)) throw reasonToGiveUp(terms);
}

/** For each backend and key: resolves when all of this process's waiters so far are done. */
const localWaiters = new WeakMap<LockBackend, Map<string, Promise<unknown>>>();

async function waitForKey(terms: Terms): Promise<HeldKey> {
  const { backend, key } = terms;
  const byKey = localWaiters.get(backend) ?? new Map<string, Promise<unknown>>();
  const ahead = byKey.get(key);
  const waiting = new Waiter(terms, ahead).wait();
  const forgetIfLast = (): unknown => byKey.get(key) === allDone && byKey.delete(key);
  // One that gives up may do so before those ahead of it.
  const allDone: Promise<unknown> = Promise.allSettled([ahead, waiting]).then(forgetIfLast);
  localWaiters.set(backend, byKey.set(key, allDone));
  const ending = await waiting;
  if (ending.state !== 'holding') throw reasonToGiveUp(terms);
  return ending.held;
}
