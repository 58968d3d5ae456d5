import { nowMs } from '../clock.ts';
import { type LockBackend, type Standing, type Ticket, tryAcquire } from '../lock/index.ts';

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

  /** A ticket that ends as skipped or missing makes its waiter take another, which then comes from the fallback. */
  function watched(ticket: Ticket): Ticket {
    let hasJoined = false;
    const ask = async (standing: Promise<Standing>): Promise<Standing> => {
      try {
        const found = await standing;
        if (found.state !== 'refused' || !found.cause) return found;
        markDown(found.cause);
        hasJoined = false;
        return { state: 'skipped' };
      } catch (error) {
        markDown(error);
        ticket.leave([]).catch(() => {});
        return { state: 'missing' };
      }
    };
    return {
      connect: () => ticket.connect()?.catch(markDown),
      async join(leaseMs) {
        hasJoined = !isDown;
        return hasJoined ? ask(ticket.join(leaseMs)) : { state: 'skipped' };
      },
      check: (leaseMs) => ask(ticket.check(leaseMs)),
      wake: () => ticket.wake(),
      renew: (leaseMs) => ticket.renew(leaseMs),
      leave: (results) => ticket.leave(results),
      close: () => ticket.close(),
      reconnected: () => hasJoined && ticket.reconnected(),
    };
  }

  return {
    ...preferred,
    ticket(request) {
      if (!isDown) return watched(preferred.ticket(request));
      probeInBackground();
      return fallback.ticket(request);
    },
  };
}
