import * as v from 'valibot';
import type { Release } from './backend.ts';
import type { LockLostError } from './errors.ts';
import type { HeldKey } from './held-key.ts';
import type { Lease } from './lease.ts';
import { checkOptions, whole } from './options.ts';
import type { Terms } from './terms.ts';
import { encodeToken } from './token.ts';

const handOverOptions = v.strictObject({ forMs: whole(1) });

/** What a caller holds: a share in each of its keys. Re-entries share a key, which ends with its last share. */
export class HeldLease implements Lease {
  readonly heldKeys: HeldKey[] = [];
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

  add(held: HeldKey): void {
    this.heldKeys.push(held);
    held.reentries.inside.push(this);
  }

  heldOutside({ key, backend }: Terms): HeldKey | undefined {
    const isSame = ({ terms }: HeldKey): boolean => terms.key === key && terms.backend === backend;
    return this.outer.find((each) => !each.isReleased && each.heldKeys.some(isSame))?.heldKeys.find(isSame);
  }

  get fence(): number {
    return Math.max(...this.heldKeys.map((held) => held.fence));
  }

  get count(): number {
    return Math.min(...this.heldKeys.map((held) => held.reentries.inside.length));
  }

  get signal(): AbortSignal {
    const { signal } = this.#controller ?? this.#watch();
    this.#abortIfOver();
    return signal;
  }

  fenceOf(key: string): number {
    const held = this.heldKeys.find(({ terms }) => terms.key === key);
    if (!held) throw new RangeError('This lease does not cover that key');
    return held.fence;
  }

  async release(): Promise<void> {
    const loss = await this.end();
    if (loss) throw loss;
  }

  /** `release`, with the loss returned rather than thrown. */
  async end(release?: Release): Promise<LockLostError | undefined> {
    if (this.isReleased) return undefined;
    this.#leave();
    const losses = this.heldKeys.map((held) =>
      held.reentries.inside.length > 0 ? held.loss() : held.release(release),
    );
    return (await Promise.all(losses)).find(Boolean);
  }

  /** Ends the lease, and rejects with `error` rather than with any loss. */
  async fail(error: unknown): Promise<never> {
    await this.end();
    throw error;
  }

  async handOver(options: { forMs: number }): Promise<string> {
    checkOptions(handOverOptions, options);
    const isReentered = this.heldKeys.some(({ reentries }) => reentries.inside.length > 1);
    // A group's lease must end with its results.
    if (this.isReleased || isReentered || this.heldKeys.some(({ terms }) => terms.job))
      throw new TypeError("A lease that is released, re-entered or a group's cannot be handed over");
    this.#leave();
    try {
      for (const held of this.heldKeys) await held.handOver(options.forMs);
    } catch (error) {
      await Promise.all(this.heldKeys.map((held) => held.release()));
      throw error;
    }
    return encodeToken(this.heldKeys);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.release();
  }

  #leave(): void {
    this.#abortIfOver();
    this.isReleased = true;
    this.#callerSignal?.removeEventListener('abort', this.#abortIfOver);
    for (const held of this.heldKeys) {
      held.onLoss.delete(this.#abortIfOver);
      held.reentries.leave(this);
    }
  }

  readonly #abortIfOver = (): void => {
    if (!this.#controller || this.isReleased) return;
    if (this.#callerSignal?.aborted) this.#controller.abort(this.#callerSignal.reason);
    for (const held of this.heldKeys) if (held.loss()) this.#controller.abort(held.loss());
  };

  #watch(): AbortController {
    this.#controller = new AbortController();
    const { signal } = this.#controller;
    if (this.isReleased) return this.#controller;
    this.#callerSignal?.addEventListener('abort', this.#abortIfOver);
    for (const held of this.heldKeys) held.onLoss.add(this.#abortIfOver);
    // A signal that was saved before a freeze must tell the truth on the first look after it.
    for (const property of ['aborted', 'throwIfAborted']) {
      const get = (): unknown => Reflect.get(AbortSignal.prototype, property, this.signal);
      Object.defineProperty(signal, property, { get });
    }
    return this.#controller;
  }
}
