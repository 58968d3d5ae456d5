import { type LockBackend, tryAcquire } from 'stocklock';

/** A run that finds the last one still going is skipped. */
export async function nightlyReport(
  backend: LockBackend,
  build: (signal: AbortSignal) => Promise<void>,
): Promise<'ran' | 'skipped'> {
  await using lease = await tryAcquire({ backend, key: 'nightly-report', maxHoldMs: 2 * 3600_000 });
  if (!lease) return 'skipped';
  await build(lease.signal);
  return 'ran';
}
