import { AsyncLocalStorage } from 'node:async_hooks';
import { HeldLease } from './held-lease.ts';
import type { Lease } from './lease.ts';

// Which leases the running code has, which decides whether it re-enters a key or waits for it.

/** The lease whose callback the running code is inside of. */
export const currentLease = new AsyncLocalStorage<Lease>();

/** Filled in when a call of `acquire` resolves. */
type Slot = { lease?: HeldLease };
const acquiredHere = new AsyncLocalStorage<Slot[]>();

/** The leases around the running code, innermost first. `given` is one that it was passed. */
export function leasesAround(given?: Lease): HeldLease[] {
  const innermost = [given, currentLease.getStore()].filter((each) => each instanceof HeldLease);
  if (innermost.length === 0) return [];
  const all = new Set(innermost.flatMap((each) => [each, ...each.outer]));
  return [...all].filter((each) => !each.isReleased);
}

/** What `acquire` has returned to the running code inside another lease. */
export const leasesAcquiredHere = (): HeldLease[] =>
  (acquiredHere.getStore() ?? []).flatMap(({ lease }) => (lease && !lease.isReleased ? lease : []));

/** `acquire` has no callback to scope. Only before its first await can it reach its caller's scope instead. */
export function reserveSlotInCallersScope(): Slot {
  const slot: Slot = {};
  acquiredHere.enterWith([...leasesAcquiredHere().map((lease) => ({ lease })), slot]);
  return slot;
}
