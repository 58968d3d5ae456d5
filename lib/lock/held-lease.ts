import * as v from 'valibot';
import type { Release } from './backend.ts';
import type { LockLostError } from './errors.ts';
import type { Grant } from './grant.ts';
import type { Lease } from './lease.ts';
import { assertOptions, whole } from './options.ts';
import type { Terms } from './terms.ts';
import { encodeToken } from './token.ts';

const handOverOptions = v.strictObject({ forMs: whole(1) });

/** What a caller holds: a share in the grant of each of its keys. A grant ends with its last share. */
export class HeldLease implements Lease {
  readonly grants: Grant[] = [];
  /** The leases that it was taken inside of. */
  readonly outer: HeldLease[];
  waitedMs = 0;
  note?: unknown;
  isReleased = false;
  readonly #callerSignal?: AbortSignal;
  #controller?: AbortController;

  constructor(callerSignal?: AbortSignal, outer: HeldLease[] = []) {
    this.#callerSignal = callerSignal;
    this.outer = outer;
  }

  add(grant: Grant): void {
    this.grants.push(grant);
    grant.reentries.inside.push(this);
  }

  outerGrantFor({ key, backend }: Terms): Grant | undefined {
    const isSame = ({ terms }: Grant): boolean => terms.key === key && terms.backend === backend;
    return this.outer.find((each) => !each.isReleased && each.grants.some(isSame))?.grants.find(isSame);
  }

  get fence(): number {
    return Math.max(...this.grants.map((grant) => grant.fence));
  }

  get count(): number {
    return Math.min(...this.grants.map((grant) => grant.reentries.inside.length));
  }

  get signal(): AbortSignal {
    const { signal } = this.#controller ?? this.#watch();
    this.#abortIfOver();
    return signal;
  }

  fenceOf(key: string): number {
    const grant = this.grants.find(({ terms }) => terms.key === key);
    if (!grant) throw new RangeError('This lease does not cover that key');
    return grant.fence;
  }

  async release(): Promise<void> {
    const loss = await this.end();
    if (loss) throw loss;
  }

  /** `release`, with the loss returned rather than thrown. */
  async end(release?: Release): Promise<LockLostError | undefined> {
    if (this.isReleased) return undefined;
    this.#leave();
    const losses = this.grants.map((grant) =>
      grant.reentries.inside[0] ? grant.loss() : grant.release(release),
    );
    return (await Promise.all(losses)).find(Boolean);
  }

  /** Ends the lease, and rejects with `error` rather than with any loss. */
  async fail(error: unknown): Promise<never> {
    await this.end();
    throw error;
  }

  async handOver(options: { forMs: number }): Promise<string> {
    assertOptions(handOverOptions, options);
    // A group's lease must end with its results.
    if (this.isReleased || this.grants.some(({ terms, reentries }) => terms.job || reentries.inside[1]))
      throw new TypeError("A lease that is released, re-entered or a group's cannot be handed over");
    this.#leave();
    try {
      for (const grant of this.grants) await grant.handOver(options.forMs);
    } catch (error) {
      await Promise.all(this.grants.map((grant) => grant.release()));
      throw error;
    }
    return encodeToken(this.grants);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.release();
  }

  #leave(): void {
    this.#abortIfOver();
    this.isReleased = true;
    this.#callerSignal?.removeEventListener('abort', this.#abortIfOver);
    for (const grant of this.grants) grant.onLoss.delete(this.#abortIfOver);
    for (const grant of this.grants) grant.reentries.leave(this);
  }

  readonly #abortIfOver = (): void => {
    if (!this.#controller || this.isReleased) return;
    if (this.#callerSignal?.aborted) this.#controller.abort(this.#callerSignal.reason);
    for (const grant of this.grants) if (grant.loss()) this.#controller.abort(grant.loss());
  };

  #watch(): AbortController {
    this.#controller = new AbortController();
    const { signal } = this.#controller;
    if (this.isReleased) return this.#controller;
    this.#callerSignal?.addEventListener('abort', this.#abortIfOver);
    for (const grant of this.grants) grant.onLoss.add(this.#abortIfOver);
    // A signal that was saved before a freeze must tell the truth on the first look after it.
    for (const property of ['aborted', 'throwIfAborted']) {
      const get = (): unknown => Reflect.get(AbortSignal.prototype, property, this.signal);
      Object.defineProperty(signal, property, { get });
    }
    return this.#controller;
  }
}
