import { msUntil, nowMs, within } from '../clock.ts';
import type { LockRequest, Release } from './backend.ts';
import { LockLostError } from './errors.ts';
import type { Terms } from './options.ts';
import { Reentries } from './reentries.ts';

const RELEASE_TIMEOUT_MS = 2000;

/** The lease to ask for at `atMs`. It outlasts neither the maximum hold nor the invocation. */
export function leaseMsAt(atMs: number, terms: Terms, heldSinceMs = atMs): number {
  const endsAtMs = Math.min(terms.deadlineMs, heldSinceMs + terms.maxHoldMs);
  return Math.max(1, Math.min(terms.leaseMs, Math.floor(endsAtMs - atMs)));
}

/** One key that this process holds. It renews the lease and notices its loss. */
export class Grant {
  readonly key: string;
  readonly fence: number;
  readonly terms: Terms;
  readonly onLoss = new Set<(error: LockLostError) => void>();
  readonly reentries = new Reentries();
  /** Until then the key stays taken, whatever becomes of its holder. */
  readonly keepUntilMs: number;
  readonly #request: LockRequest;
  /** The request's, under which the server knows the lease. */
  readonly id: string;
  readonly #heldSinceMs: number;
  #validUntilMs = 0;
  #isOver = false;
  #loss?: LockLostError;
  #renewalError?: unknown;
  #timer?: NodeJS.Timeout;

  /** A lease is counted from when it was asked for, which errs on the safe side. */
  constructor(key: string, fence: number, request: LockRequest, terms: Terms, askedAtMs: number) {
    this.key = key;
    this.fence = fence;
    this.terms = terms;
    this.keepUntilMs = terms.minHoldMs && nowMs() + terms.minHoldMs;
    this.#request = request;
    this.id = request.id;
    this.#heldSinceMs = askedAtMs;
    this.#extend(askedAtMs);
  }

  /** Reads the clock itself, because a thawed process runs user code before overdue timers. */
  loss(): LockLostError | undefined {
    if (nowMs() >= this.#validUntilMs) this.lose(this.#renewalError);
    return this.#loss;
  }

  lose(cause?: unknown): void {
    if (this.#isOver) return;
    this.#stop();
    // Its holder may never release it.
    this.#request.close();
    this.#loss = new LockLostError(this.key, cause);
    for (const listener of this.onLoss) listener(this.#loss);
  }

  /** Never rejects, since the lease's expiry makes up for a release that fails. Returns the loss, if any. */
  async release(release?: Release): Promise<LockLostError | undefined> {
    const loss = this.loss();
    this.#stop();
    const leaving = this.#request.leave({ ...release, keepMs: msUntil(this.keepUntilMs) });
    const timeoutMs = Math.min(RELEASE_TIMEOUT_MS, msUntil(this.terms.deadlineMs));
    const status = await within(timeoutMs, leaving).catch(() => undefined);
    this.#request.close();
    const hasVanished = status && status.state !== 'released' && !this.#request.wasInterrupted();
    return loss ?? (hasVanished ? new LockLostError(this.key) : undefined);
  }

  /** Leaves the lease standing for `forMs`. */
  async handOver(forMs: number): Promise<void> {
    if (this.loss()) throw this.#loss;
    this.#stop();
    const isRenewed = await this.#renewFor(forMs).finally(() => this.#request.close());
    if (!isRenewed) throw new LockLostError(this.key);
  }

  #stop(): void {
    this.#isOver = true;
    clearTimeout(this.#timer);
  }

  #extend(askedAtMs: number): void {
    const leaseMs = leaseMsAt(askedAtMs, this.terms, this.#heldSinceMs);
    this.#validUntilMs = askedAtMs + leaseMs;
    if (leaseMs < this.terms.leaseMs) this.#watchExpiry();
    else this.#schedule(askedAtMs + leaseMs / 3, () => this.#renew());
  }

  async #renew(): Promise<void> {
    if (this.loss()) return;
    this.#watchExpiry();
    const askedAtMs = nowMs();
    try {
      if (await this.#renewFor(leaseMsAt(askedAtMs, this.terms, this.#heldSinceMs))) this.#extend(askedAtMs);
      else this.lose();
    } catch (error) {
      this.#renewalError = error;
      this.#schedule(Math.min(nowMs() + this.terms.leaseMs / 10, this.#validUntilMs), () => this.#renew());
    }
  }

  #renewFor(leaseMs: number): Promise<boolean> {
    return this.#request.renew(Math.max(leaseMs, msUntil(this.keepUntilMs)));
  }

  #watchExpiry(): void {
    this.#schedule(this.#validUntilMs, () => this.lose(this.#renewalError));
  }

  #schedule(atMs: number, action: () => unknown): void {
    clearTimeout(this.#timer);
    if (!this.#isOver) this.#timer = setTimeout(action, msUntil(atMs));
  }
}
