import * as v from 'valibot';
import type { Release } from './backend.ts';
import { LockBackendError, LockLostError } from './errors.ts';
import type { Grant } from './grant.ts';
import type { Lease } from './lease.ts';
import { assertOptions, whole } from './options.ts';
import { encodeToken } from './token.ts';

const handOverOptions = v.strictObject({ forMs: whole(1) });

export class HeldLease implements Lease {
  readonly grants: Grant[] = [];
  /** The leases that it was taken inside of. */
  readonly outer: HeldLease[];
  waitedMs = 0;
  note?: unknown;
  /** A group's lease must end with its results, so it cannot be handed over. */
  isOfGroup = false;
  isReleased = false;
  readonly #callerSignal?: AbortSignal;
  #controller?: AbortController;
  #stopWatching?: () => void;

  constructor(callerSignal?: AbortSignal, outer: HeldLease[] = []) {
    this.#callerSignal = callerSignal;
    this.outer = outer;
  }

  /** Resolves once it is this lease's turn among the re-entries of `grant`. */
  add(grant: Grant, own: Lease[] = []): Promise<void> {
    this.grants.push(grant);
    return grant.reentries.enter(this, own);
  }

  get fence(): number {
    return Math.max(...this.grants.map((grant) => grant.fence));
  }

  get count(): number {
    return Math.min(...this.grants.map((grant) => grant.reentries.inside.length));
  }

  get signal(): AbortSignal {
    this.#controller ??= this.#watch();
    this.#noticeLoss();
    return this.#controller.signal;
  }

  fenceOf(key: string): number {
    const grant = this.grants.find((candidate) => candidate.key === key);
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
      grant.reentries.inside.length > 0 ? grant.loss() : grant.release(release),
    );
    return (await Promise.all(losses)).find(Boolean);
  }

  async handOver(options: { forMs: number }): Promise<string> {
    assertOptions(handOverOptions, options);
    if (this.isReleased || this.isOfGroup || this.grants.some((grant) => grant.reentries.inside.length > 1)) {
      throw new TypeError("A lease that is released, re-entered or a group's cannot be handed over");
    }
    this.#leave();
    for (const grant of this.grants) {
      await grant.handOver(options.forMs).catch(async (error: unknown) => {
        await Promise.all(this.grants.map((each) => each.release()));
        throw error instanceof LockLostError ? error : new LockBackendError(grant.key, error);
      });
    }
    return encodeToken(this.grants);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.release();
  }

  #leave(): void {
    this.#noticeLoss();
    this.isReleased = true;
    this.#stopWatching?.();
    for (const grant of this.grants) grant.reentries.leave(this);
  }

  #noticeLoss(): void {
    const loss = this.isReleased ? undefined : this.grants.find((grant) => grant.loss())?.loss();
    if (loss) this.#controller?.abort(loss);
  }

  #watch(): AbortController {
    const controller = new AbortController();
    if (this.isReleased) return controller;
    const onLoss = (loss: LockLostError): void => controller.abort(loss);
    const onCancel = (): void => controller.abort(this.#callerSignal?.reason);
    for (const grant of this.grants) grant.onLoss.add(onLoss);
    this.#callerSignal?.addEventListener('abort', onCancel);
    if (this.#callerSignal?.aborted) onCancel();
    this.#stopWatching = () => {
      for (const grant of this.grants) grant.onLoss.delete(onLoss);
      this.#callerSignal?.removeEventListener('abort', onCancel);
    };

    // A signal that was saved before a freeze must tell the truth on the first look after it.
    for (const property of ['aborted', 'throwIfAborted']) {
      Object.defineProperty(controller.signal, property, {
        get: (): unknown => {
          this.#noticeLoss();
          return Reflect.get(AbortSignal.prototype, property, controller.signal);
        },
      });
    }
    return controller;
  }
}
