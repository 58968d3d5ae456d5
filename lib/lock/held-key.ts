import { msUntil, nowMs, within } from '../clock.ts';
import type { LockRequest, Offer, Release } from './backend.ts';
import { LockBackendError, LockLostError } from './errors.ts';
import { Reentries } from './reentries.ts';
import type { Terms } from './terms.ts';

const RELEASE_TIMEOUT_MS = 2000;

/** The lease to ask for at `atMs`. It outlasts neither the maximum hold nor the invocation. */
export function leaseMsAt(atMs: number, terms: Terms, heldSinceMs = atMs): number {
  const endsAtMs = Math.min(terms.deadlineMs, heldSinceMs + terms.maxHoldMs);
  return Math.max(1, Math.min(terms.leaseMs, Math.floor(endsAtMs - atMs)));
}

export const firstLeaseMs = (atMs: number, terms: Terms): number =>
  Math.max(leaseMsAt(atMs, terms), terms.minHoldMs);

/** Rejects with the error that a caller should see, unless `renewal` succeeds. */
export async function assertRenewed(key: string, renewal: Promise<boolean>): Promise<void> {
  const isRenewed = await renewal.catch((cause: unknown) => Promise.reject(new LockBackendError(key, cause)));
  if (!isRenewed) throw new LockLostError(key);
}

/** One key that this process holds. It renews the lease and notices its loss. */
export class HeldKey {
  readonly request: LockRequest;
  readonly terms: Terms;
  readonly fence: number;
  readonly onLoss = new Set<(error: LockLostError) => void>();
  readonly reentries = new Reentries();
  /** Until then the key stays taken, whatever becomes of its holder. */
  readonly keepUntilMs: number;
  readonly #heldSinceMs: number;
  #validUntilMs = 0;
  #isOver = false;
  #loss?: LockLostError;
  #renewalError?: unknown;
  #timer?: NodeJS.Timeout;

  /** A lease is counted from when it was asked for, which errs on the safe side. */
  constructor(request: LockRequest, terms: Terms, fence: number, askedAtMs: number) {
    this.request = request;
    this.terms = terms;
    this.fence = fence;
    this.keepUntilMs = terms.minHoldMs && nowMs() + terms.minHoldMs;
    this.#heldSinceMs = askedAtMs;
    this.#extend(askedAtMs);
  }

  /** Holds an offered lease from now on, and loses it unless the server confirms that while the offer lasts. */
  static claim(request: LockRequest, terms: Terms, offer: Offer): HeldKey {
    const askedAtMs = nowMs();
    const held = new HeldKey(request, terms, offer.granted.fence, askedAtMs);
    within(msUntil(offer.claimByMs), offer.claim(firstLeaseMs(askedAtMs, terms))).then(
      (isClaimed) => isClaimed || held.#lose(),
      (cause: unknown) => held.#lose(cause),
    );
    return held;
  }

  /** Reads the clock itself, because a thawed process runs user code before overdue timers. */
  loss(): LockLostError | undefined {
    if (nowMs() >= this.#validUntilMs) this.#lose();
    return this.#loss;
  }

  /** Never rejects, since the lease's expiry makes up for a release that fails. Returns the loss, if any. */
  async release({ results, note, onSent }: Release = {}): Promise<LockLostError | undefined> {
    const loss = this.loss();
    this.#stop();
    const leaving = this.request.leave({ results, note, onSent, keepLeaseMs: msUntil(this.keepUntilMs) });
    const timeoutMs = Math.min(RELEASE_TIMEOUT_MS, msUntil(this.terms.deadlineMs));
    const status = await within(timeoutMs, leaving).catch(() => undefined);
    this.request.close();
    const hasVanished = status && status.state !== 'released' && !this.request.wasInterrupted();
    return loss ?? (hasVanished ? new LockLostError(this.terms.key) : undefined);
  }

  /** Leaves the lease standing for `forMs`. */
  async handOver(forMs: number): Promise<void> {
    if (this.loss()) throw this.#loss;
    this.#stop();
    await assertRenewed(this.terms.key, this.#renewFor(forMs)).finally(() => this.request.close());
  }

  #lose(cause = this.#renewalError): void {
    if (this.#isOver) return;
    this.#stop();
    // Its holder may never release it.
    this.request.close();
    this.#loss = new LockLostError(this.terms.key, cause);
    for (const listener of this.onLoss) listener(this.#loss);
  }

  #stop(): void {
    this.#isOver = true;
    clearTimeout(this.#timer);
  }

  #extend(askedAtMs: number): void {
    const leaseMs = leaseMsAt(askedAtMs, this.terms, this.#heldSinceMs);
    this.#validUntilMs = askedAtMs + leaseMs;
    this.#renewalError = undefined;
    if (leaseMs < this.terms.leaseMs) this.#watchExpiry();
    else this.#schedule(askedAtMs + leaseMs / 3, () => this.#renew());
  }

  async #renew(): Promise<void> {
    if (this.loss()) return;
    this.#watchExpiry();
    const askedAtMs = nowMs();
    try {
      if (await this.#renewFor(leaseMsAt(askedAtMs, this.terms, this.#heldSinceMs))) this.#extend(askedAtMs);
      else this.#lose();
    } catch (error) {
      this.#renewalError = error;
      this.#schedule(Math.min(nowMs() + this.terms.leaseMs / 10, this.#validUntilMs), () => this.#renew());
    }
  }

  #renewFor(leaseMs: number): Promise<boolean> {
    return this.request.renew(Math.max(leaseMs, msUntil(this.keepUntilMs)));
  }

  #watchExpiry(): void {
    this.#schedule(this.#validUntilMs, () => this.#lose());
  }

  #schedule(atMs: number, action: () => unknown): void {
    clearTimeout(this.#timer);
    if (!this.#isOver) this.#timer = setTimeout(action, msUntil(atMs));
  }
}
