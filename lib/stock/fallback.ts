import { nowMs } from '../clock.ts';
import { LockBackendError } from '../lock/errors.ts';
import { isFailure, StockFailure } from './store.ts';
import { LockFailure, type Submit } from './strategies.ts';

const PROBE_INTERVAL_MS = 1000;

export interface FallbackOptions {
  preferred: Submit;
  fallback: Submit;
  /** Resolves when the preferred strategy's lock works. */
  probe(): Promise<unknown>;
  onSwitch(failure?: StockFailure): void;
}

/** Sells on through `fallback` while the preferred lock's server is down. The commit's guard makes a mix safe. */
export function withFallback({ preferred, fallback, probe, onSwitch }: FallbackOptions): Submit {
  let isDown = false;
  let nextProbeAtMs = 0;

  function switchTo(failure?: StockFailure): void {
    if (isDown === Boolean(failure)) return;
    isDown = !isDown;
    onSwitch(failure);
  }

  function probeInBackground(): void {
    if (nowMs() < nextProbeAtMs) return;
    nextProbeAtMs = nowMs() + PROBE_INTERVAL_MS;
    probe().then(
      () => switchTo(),
      () => {},
    );
  }

  return async (...submission) => {
    if (isDown) {
      probeInBackground();
      return fallback(...submission);
    }
    try {
      return await preferred(...submission);
    } catch (first) {
      if (!isBackendFailure(first)) throw first;
      switchTo(first);
      return fallback(...submission).catch((second: unknown) => {
        const staysInDoubt = first.code === 'outcome-unknown' && isFailure(second);
        throw staysInDoubt ? new StockFailure('outcome-unknown', second) : second;
      });
    }
  };
}

const isBackendFailure = (error: unknown): error is LockFailure =>
  error instanceof LockFailure &&
  [error.lockError, error.lockError.cause].some((it) => it instanceof LockBackendError);
