import { type LockBackend, withLock } from 'stocklock';

/** The carrier's API allows five open calls for the whole account, however many hosts make them. */
export function fiveAtATime<Reply>(
  backend: LockBackend,
  call: (signal: AbortSignal) => Promise<Reply>,
): Promise<Reply> {
  return withLock({ backend, key: 'carrier-api', permits: 5, waitMs: 30_000 }, ({ signal }) => call(signal));
}
