import { type LockBackend, tryAcquire } from 'stocklock';

/** Every host calls this on the same schedule. The minute keeps out a late host when the job is over quickly. */
export async function nightlyReport(
  backend: LockBackend,
  build: (signal: AbortSignal) => Promise<void>,
): Promise<'ran' | 'skipped'> {
  await using lease = await tryAcquire({
    backend,
    key: 'nightly-report',
    minHoldMs: 60_000,
    maxHoldMs: 2 * 3600_000,
  });
  if (!lease) return 'skipped';
  await build(lease.signal);
  return 'ran';
}
