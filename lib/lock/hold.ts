import { msUntil, nowMs, within } from '../clock.ts';
import type { Parcel, Ticket } from './backend.ts';
import { LockLostError } from './errors.ts';
import type { Terms } from './options.ts';

/** A lease as it was asked for. Counting from the request's sending errs on the safe side. */
export interface Span {
  sentAtMs: number;
  leaseMs: number;
}

const RELEASE_TIMEOUT_MS = 2000;

export function nextSpan(leaseMs: number, endsAtMs: number): Span {
  const sentAtMs = nowMs();
  return { sentAtMs, leaseMs: Math.max(1, Math.min(leaseMs, Math.floor(endsAtMs - sentAtMs))) };
}

/** One granted key: renews its lease, notices its loss, and counts re-entries. */
export class Hold {
  readonly key: string;
  readonly fence: number;
  readonly terms: Terms;
  readonly onLoss = new Set<(error: LockLostError) => void>();
  count = 1;
  readonly #ticket: Ticket;
  readonly #endsAtMs: number;
  #validUntilMs = 0;
  #loss?: LockLostError;
  #renewalError?: unknown;
  #timer?: NodeJS.Timeout;

  constructor(key: string, fence: number, ticket: Ticket, span: Span, terms: Terms) {
    this.key = key;
    this.fence = fence;
    this.terms = terms;
    this.#ticket = ticket;
    this.#endsAtMs = Math.min(terms.deadlineMs, span.sentAtMs + terms.maxHoldMs);
    this.#extend(span);
  }

  /** Reads the clock itself, because a thawed process runs user code before overdue timers. */
  loss(): LockLostError | undefined {
    if (this.count > 0 && nowMs() >= this.#validUntilMs) this.lose(this.#renewalError);
    return this.#loss;
  }

  lose(cause?: unknown): void {
    if (!this.#isLive()) return;
    clearTimeout(this.#timer);
    // Its holder may never release it.
    this.#ticket.close();
    this.#loss = new LockLostError(this.key, cause);
    for (const listener of this.onLoss) listener(this.#loss);
  }

  /** Never rejects: a release that fails is made up for by the lease's expiry. Returns the loss, if any. */
  async release(results: Parcel[] = []): Promise<LockLostError | undefined> {
    const loss = this.loss();
    if (--this.count > 0) return loss;
    clearTimeout(this.#timer);
    const timeoutMs = Math.min(RELEASE_TIMEOUT_MS, msUntil(this.terms.deadlineMs));
    const departure = await within(timeoutMs, this.#ticket.leave(results)).catch(() => undefined);
    this.#ticket.close();
    const vanished = departure?.state === 'missing' && !this.#ticket.reconnected();
    return loss ?? (vanished ? new LockLostError(this.key) : undefined);
  }

  #isLive(): boolean {
    return this.count > 0 && !this.#loss;
  }

  #extend({ sentAtMs, leaseMs }: Span): void {
    this.#validUntilMs = sentAtMs + leaseMs;
    if (this.#endsAtMs - this.#validUntilMs < 1) this.#watchExpiry();
    else this.#schedule(sentAtMs + leaseMs / 3, () => this.#renew());
  }

  async #renew(): Promise<void> {
    if (this.loss()) return;
    this.#watchExpiry();
    const span = nextSpan(this.terms.leaseMs, this.#endsAtMs);
    try {
      const renewed = await this.#ticket.renew(span.leaseMs);
      if (!renewed) this.lose();
      else if (this.#isLive()) this.#extend(span);
    } catch (error) {
      this.#renewalError = error;
      const retryAtMs = Math.min(nowMs() + this.terms.leaseMs / 10, this.#validUntilMs);
      if (this.#isLive()) this.#schedule(retryAtMs, () => this.#renew());
    }
  }

  #watchExpiry(): void {
    this.#schedule(this.#validUntilMs, () => this.lose(this.#renewalError));
  }

  #schedule(atMs: number, action: () => unknown): void {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(action, msUntil(atMs));
  }
}
