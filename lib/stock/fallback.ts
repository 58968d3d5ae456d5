import { nowMs } from '../clock.ts';
import { type LockBackend, type LockRequest, tryAcquire } from '../lock/index.ts';

const PROBE_INTERVAL_MS = 1000;

/** Rejects unless the backend can grant a lock. A ping would also succeed on a server that is full or read-only. */
export async function probeLocks(backend: LockBackend): Promise<void> {
  await (await tryAcquire({ backend, key: `health:${process.pid}:${Math.random()}` }))?.release();
}

/**
 * Locks on `preferred`, and on `fallback` while that is down. Processes switch one by one, so two of them can
 * hold a key at once, which only the commit's guard makes safe.
 */
export function withFallback(
  preferred: LockBackend,
  fallback: LockBackend,
  onSwitch: (failure?: unknown) => void,
): LockBackend {
  let isDown = false;
  let nextProbeAtMs = 0;

  function markDown(failure: unknown): void {
    if (!isDown) onSwitch(failure);
    isDown = true;
  }

  function markUp(): void {
    if (isDown) onSwitch();
    isDown = false;
  }

  function probeInBackground(): void {
    if (nowMs() < nextProbeAtMs) return;
    nextProbeAtMs = nowMs() + PROBE_INTERVAL_MS;
    probeLocks(preferred).then(markUp, () => {});
  }

  /** A request that ends as withdrawn or missing is followed by another, which then comes from the fallback. */
  function watched(request: LockRequest): LockRequest {
    let isUnreachable = false;
    return {
      id: request.id,
      connect: () =>
        request.connect()?.catch((error: unknown) => {
          markDown(error);
          isUnreachable = true;
        }),
      async enter(leaseMs) {
        if (isUnreachable) return { state: 'withdrawn' };
        try {
          const status = await request.enter(leaseMs);
          if (status.state !== 'unavailable') return status;
          markDown(status.cause);
          return { state: 'withdrawn' };
        } catch (error) {
          markDown(error);
          request.leave().catch(() => {});
          return { state: 'missing' };
        }
      },
      wait: () => request.wait(),
      renew: (leaseMs) => request.renew(leaseMs),
      leave: (release) => request.leave(release),
      close: () => request.close(),
      wasInterrupted: () => request.wasInterrupted(),
    };
  }

  return {
    ...preferred,
    request(options) {
      if (!isDown) return watched(preferred.request(options));
      probeInBackground();
      return fallback.request(options);
    },
  };
}
