import type { Holder, ListedHolder, LockStatus, Status } from './backend.ts';

/** Redis and MySQL both answer in lines: the state, and then its fields. */
export function parseStatus([state, first = '', note, ...rest]: string[]): Status {
  if (state === 'served') return { state, result: first };
  if (state === 'waiting') return { state, checkInMs: Number(first) };
  if (state !== 'granted') return { state } as Status;
  const jobs: [string, string][] = [];
  for (let index = 0; index < rest.length; index += 2)
    jobs.push(rest.slice(index, index + 2) as [string, string]);
  return { state, fence: Number(first), note: note || undefined, jobs };
}

export const describeHolder = (holder: Holder, fence: number, expiresAtMs: number): ListedHolder => ({
  ...holder,
  fence,
  expiresAt: new Date(expiresAtMs).toISOString(),
});

/** An empty list for a lock that nobody holds or waits for. */
export function listed(key: string, holders: ListedHolder[], queueLength: number): LockStatus[] {
  holders.sort((a, b) => a.fence - b.fence);
  return holders.length + queueLength > 0 ? [{ key, holder: holders[0] ?? null, holders, queueLength }] : [];
}
