import type { Holder, LockStatus, Status } from './backend.ts';

/** Redis and MySQL both answer in lines: the state, and then its fields. */
export function parseStatus([state, first = '', note, ...rest]: string[]): Status {
  if (state === 'served') return { state, result: first };
  if (state === 'waiting') return { state, checkInMs: Number(first) };
  if (state !== 'granted') return { state } as Status;
  const jobs: [string, string][] = [];
  for (let at = 0; at < rest.length; at += 2) jobs.push(rest.slice(at, at + 2) as [string, string]);
  return { state, fence: Number(first), note: note || undefined, jobs };
}

export type StoredLease = [holder: Holder, fence: number, expiresAtMs: number];

/** An empty list for a lock that nobody holds or waits for. */
export function listed(key: string, leases: StoredLease[], queueLength: number): LockStatus[] {
  const holders = leases
    .map(([holder, fence, atMs]) => ({ ...holder, fence, expiresAt: new Date(atMs).toISOString() }))
    .sort((a, b) => a.fence - b.fence);
  return holders.length + queueLength > 0 ? [{ key, holder: holders[0] ?? null, holders, queueLength }] : [];
}
