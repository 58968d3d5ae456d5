import type { Holder, LockStatus, Status } from './backend.ts';

/** Redis and MySQL both answer in lines: the state, and then its fields. */
export function parseStatus(lines: string[]): Status {
  const state = lines[0];
  if (state === 'served') return { state, result: lines[1] as string };
  if (state === 'waiting') return { state, checkInMs: Number(lines[1]) };
  if (state !== 'granted') return { state } as Status;
  const jobs: [string, string][] = [];
  for (let at = 3; at < lines.length; at += 2) jobs.push(lines.slice(at, at + 2) as [string, string]);
  return { state, fence: Number(lines[1]), note: lines[2] || undefined, jobs };
}

export type StoredLease = [holder: Holder, fence: number, expiresAtMs: number];

/** An empty list for a lock that nobody holds or waits for. */
export function listed(key: string, leases: StoredLease[], queueLength: number): LockStatus[] {
  const holders = leases
    .map(([holder, fence, atMs]) => ({ ...holder, fence, expiresAt: new Date(atMs).toISOString() }))
    .sort((a, b) => a.fence - b.fence);
  return holders.length + queueLength > 0 ? [{ key, holder: holders[0] ?? null, holders, queueLength }] : [];
}
