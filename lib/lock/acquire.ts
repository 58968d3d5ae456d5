import { AsyncLocalStorage } from 'node:async_hooks';
import * as v from 'valibot';
import { msUntil, nowMs, waitFor } from '../clock.ts';
import type { LockBackend } from './backend.ts';
import { LockBusyError } from './errors.ts';
import type { Grant } from './grant.ts';
import { HeldLease } from './held-lease.ts';
import type { Lease } from './lease.ts';
import {
  assertKey,
  assertOptions,
  type Call,
  callEntries,
  type Policy,
  policyEntries,
  type Terms,
  termsFor,
} from './options.ts';
import { type Turn, Waiter } from './waiter.ts';

export type Keys = string | readonly string[];

export interface AcquireOptions extends Policy, Call {
  key: Keys;
  /** A lease that the caller holds. Its keys are entered again instead of waited for. */
  within?: Lease;
}

const acquireOptions = v.strictObject({
  ...policyEntries,
  ...callEntries,
  key: v.union([v.string(), v.array(v.string())]),
  within: v.optional(v.instance(HeldLease)),
});

/** The lease that the running code is inside of. */
export const currentLease = new AsyncLocalStorage<Lease>();

/** What `acquire` has returned to the running code inside a lease. Its next re-entry need not wait for those. */
const acquiredHere = new AsyncLocalStorage<{ lease?: HeldLease }[]>();

/** Waits for the lock. Release the lease yourself, or declare it with `await using`. */
export async function acquire(options: AcquireOptions): Promise<Lease> {
  const acquiring = acquireWith(options);
  const acquired: { lease?: HeldLease } = {};
  if (options?.within ?? options?.context?.lock ?? currentLease.getStore()) {
    const earlier = acquiredHere.getStore()?.filter(({ lease }) => lease && !lease.isReleased) ?? [];
    acquiredHere.enterWith([...earlier, acquired]);
  }
  acquired.lease = await acquiring;
  return acquired.lease;
}

/** Takes the lock only if it is free and nobody waits for it. */
export async function tryAcquire(options: Omit<AcquireOptions, 'waitMs'>): Promise<Lease | undefined> {
  try {
    return await acquire({ ...options, waitMs: 0 });
  } catch (error) {
    if (error instanceof LockBusyError) return undefined;
    throw error;
  }
}

/** Runs `work` under the lock. Rejects with `LockLostError` if the lease ended before the work did. */
export async function withLock<Result>(
  options: AcquireOptions,
  work: (lease: Lease) => Result | Promise<Result>,
): Promise<Result> {
  const lease = await acquireWith(options);
  const result = await runUnder(lease, work);
  await lease.release();
  return result;
}

/** Releases the lease if `work` fails. */
export async function runUnder<Result>(
  lease: HeldLease,
  work: (lease: Lease) => Result | Promise<Result>,
): Promise<Result> {
  try {
    return await currentLease.run(lease, work, lease);
  } catch (error) {
    await lease.end();
    throw error;
  }
}

async function acquireWith(options: AcquireOptions): Promise<HeldLease> {
  assertOptions(acquireOptions, options);
  return acquireKeys(options.key, termsFor(options, options), options.within ?? options.context?.lock);
}

export async function acquireKeys(keys: Keys, terms: Terms, within?: Lease): Promise<HeldLease> {
  // Everybody takes keys in the same order, so nobody waits in a circle.
  const sortedKeys = [...new Set([keys].flat())].sort();
  if (sortedKeys.length === 0) throw new TypeError('A lock needs at least one key');
  sortedKeys.forEach(assertKey);

  const given = [within, currentLease.getStore()].filter((each) => each instanceof HeldLease);
  const outer = [...new Set(given.flatMap((each) => [each, ...each.outer]))].filter(
    (each) => !each.isReleased,
  );
  const own = [...outer, ...(acquiredHere.getStore() ?? []).flatMap((acquired) => acquired.lease ?? [])];
  const lease = new HeldLease(terms.signal, outer);
  try {
    for (const key of sortedKeys) {
      const held = outer
        .flatMap((each) => (each.isReleased ? [] : each.grants))
        .find((grant) => grant.key === key && grant.terms.backend === terms.backend);
      await (held ? reenter(lease, held, terms, own) : lease.add(await waitForKey(key, terms)));
    }
    for (const grant of lease.grants) if (grant.loss()) throw grant.loss();
  } catch (error) {
    await lease.end();
    throw error;
  }
  lease.waitedMs = nowMs() - terms.startedAtMs;
  return lease;
}

async function reenter(lease: HeldLease, grant: Grant, terms: Terms, own: Lease[]): Promise<void> {
  if (terms.permits < grant.terms.permits) {
    throw new TypeError('A key that is held shared, or with more permits, cannot be re-entered with fewer');
  }
  await waitFor(lease.add(grant, own), msUntil(terms.waitUntilMs), terms.signal);
  if (grant.reentries.inside.includes(lease)) return;
  throw terms.signal?.aborted ? terms.signal.reason : new LockBusyError(grant.key);
}

/** For each backend and key: settles when all of this process's waiters so far have stopped waiting. */
const localWaiters = new WeakMap<LockBackend, Map<string, Promise<unknown>>>();

async function waitForKey(key: string, terms: Terms): Promise<Grant> {
  const byKey = localWaiters.get(terms.backend) ?? new Map<string, Promise<unknown>>();
  localWaiters.set(terms.backend, byKey);
  const ahead = byKey.get(key);
  const turn = new Waiter(key, terms, { ahead }).turn();
  const allDone: Promise<unknown> = Promise.allSettled([ahead, turn]).then(
    () => byKey.get(key) === allDone && byKey.delete(key),
  );
  byKey.set(key, allDone);
  // Only a waiter with a job can be served.
  return ((await turn) as Turn).grant;
}
