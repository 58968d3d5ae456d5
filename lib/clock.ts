/** The longest that a timer can be set for. */
export const MAX_INT32 = 2 ** 31 - 1;

let wallOffsetMs = Number.NEGATIVE_INFINITY;

/**
 * A clock for measuring durations. It never goes back, and it also counts the time that a frozen
 * machine was away, which only the wall clock sees.
 */
export function nowMs(): number {
  const monotonicMs = performance.now();
  wallOffsetMs = Math.max(wallOffsetMs, Date.now() - monotonicMs);
  return monotonicMs + wallOffsetMs;
}

export const msUntil = (atMs: number): number => Math.max(0, Math.ceil(atMs - nowMs()));

/** Rejects when `work` takes longer than `limitMs`. The work itself is not cancelled. */
export function within<T>(limitMs: number, work: Promise<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    // One more turn of I/O first: after a pause, the answer may be sitting unread in the socket.
    const giveUp = (): unknown => setImmediate(() => reject(new Error(`No answer within ${limitMs} ms`)));
    const timer = setTimeout(giveUp, limitMs);
    work.then(resolve, reject).then(() => clearTimeout(timer));
  });
}

/** Resolves with the value of `event`, or with nothing once `limitMs` has passed or `signal` aborts. */
export function waitFor<T>(event: Promise<T>, limitMs: number, signal?: AbortSignal): Promise<T | undefined> {
  return new Promise((resolve, reject) => {
    const finish = (value?: T): void => {
      clearTimeout(timer);
      signal?.removeEventListener('abort', stop);
      resolve(value);
    };
    const stop = (): void => finish();
    const timer = setTimeout(stop, signal?.aborted ? 0 : limitMs);
    signal?.addEventListener('abort', stop);
    event.then(finish, (error: unknown) => {
      reject(error);
      finish();
    });
  });
}

/** Rejects with the signal's reason as soon as it aborts. The work itself is not cancelled. */
export async function untilAborted<T>(work: Promise<T>, signal?: AbortSignal): Promise<T> {
  if (!signal) return work;
  await waitFor(work, MAX_INT32, signal);
  signal.throwIfAborted();
  return work;
}

/** Resolves after `ms`, or as soon as `signal` aborts. */
export const pause = (ms: number, signal?: AbortSignal): Promise<void> =>
  waitFor(new Promise<void>(() => {}), ms, signal);
