import { AsyncLocalStorage } from 'node:async_hooks';
import * as v from 'valibot';
import { nowMs } from '../clock.ts';
import type { LockBackend } from './backend.ts';
import { LockBusyError } from './errors.ts';
import { HeldLease } from './held-lease.ts';
import type { Hold } from './hold.ts';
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
import { type Granted, Waiter } from './waiter.ts';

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

/** Waits for the lock. Release the lease yourself, or declare it with `await using`. */
export async function acquire(options: AcquireOptions): Promise<Lease> {
  assertOptions(acquireOptions, options);
  return acquireKeys(options.key, termsFor(options, options), options.within ?? options.context?.lock);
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
  const lease = await acquire(options);
  let result: Result;
  try {
    result = await currentLease.run(lease, work, lease);
  } catch (error) {
    await lease.release().catch(() => {});
    throw error;
  }
  await lease.release();
  return result;
}

export async function acquireKeys(keys: Keys, terms: Terms, within?: Lease): Promise<HeldLease> {
  // Everybody takes keys in the same order, so nobody waits in a circle.
  const sortedKeys = [...new Set([keys].flat())].sort();
  if (sortedKeys.length === 0) throw new TypeError('A lock needs at least one key');
  sortedKeys.forEach(assertKey);

  const outer = [within, currentLease.getStore()].find((lease) => lease instanceof HeldLease);
  const holds: Hold[] = [];
  try {
    for (const key of sortedKeys) {
      const held = outer?.holdOn(terms.backend, key);
      if (held) held.count++;
      holds.push(held ?? (await waitForKey(key, terms)));
    }
    const loss = holds.map((hold) => hold.loss()).find(Boolean);
    if (loss) throw loss;
  } catch (error) {
    await Promise.all(holds.map((hold) => hold.release()));
    throw error;
  }
  return new HeldLease(holds, nowMs() - terms.startedAtMs, terms.signal, outer);
}

/** Per backend and key: settles when all of this process's waiters so far have stopped waiting. */
const localWaiters = new WeakMap<LockBackend, Map<string, Promise<unknown>>>();

async function waitForKey(key: string, terms: Terms): Promise<Hold> {
  const byKey = localWaiters.get(terms.backend) ?? new Map<string, Promise<unknown>>();
  localWaiters.set(terms.backend, byKey);
  const ahead = byKey.get(key);
  const turn = new Waiter(key, terms, { ahead }).turn();
  const allDone: Promise<unknown> = Promise.allSettled([ahead, turn]).then(
    () => byKey.get(key) === allDone && byKey.delete(key),
  );
  byKey.set(key, allDone);
  // Only a waiter with a job can be served.
  return ((await turn) as Granted).hold;
}
