import type { LockBackend, Parcel } from './backend.ts';
import type { LockLostError } from './errors.ts';
import type { Hold } from './hold.ts';
import type { Lease } from './lease.ts';

export class HeldLease implements Lease {
  readonly waitedMs: number;
  readonly #holds: Hold[];
  readonly #outer?: HeldLease;
  readonly #callerSignal?: AbortSignal;
  #controller?: AbortController;
  #stopWatching?: () => void;
  #released = false;

  constructor(holds: Hold[], waitedMs: number, callerSignal?: AbortSignal, outer?: HeldLease) {
    this.waitedMs = waitedMs;
    this.#holds = holds;
    this.#callerSignal = callerSignal;
    this.#outer = outer;
  }

  get fence(): number {
    return Math.max(...this.#holds.map((hold) => hold.fence));
  }

  get count(): number {
    return Math.min(...this.#holds.map((hold) => hold.count));
  }

  get signal(): AbortSignal {
    this.#controller ??= this.#watch();
    this.#noticeLoss();
    return this.#controller.signal;
  }

  fenceOf(key: string): number {
    const hold = this.#holds.find((candidate) => candidate.key === key);
    if (!hold) throw new RangeError('This lease does not cover that key');
    return hold.fence;
  }

  /** The hold that this lease, or one that it was taken inside, still has on `key`. */
  holdOn(backend: LockBackend, key: string): Hold | undefined {
    const isMatch = (hold: Hold): boolean => hold.key === key && hold.terms.backend === backend;
    return (this.#released ? undefined : this.#holds.find(isMatch)) ?? this.#outer?.holdOn(backend, key);
  }

  async release(): Promise<void> {
    const loss = await this.end();
    if (loss) throw loss;
  }

  /** `release`, with the loss returned rather than thrown. */
  async end(results?: Parcel[]): Promise<LockLostError | undefined> {
    if (this.#released) return undefined;
    this.#noticeLoss();
    this.#released = true;
    this.#stopWatching?.();
    const losses = await Promise.all(this.#holds.map((hold) => hold.release(results)));
    return losses.find(Boolean);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.release();
  }

  #noticeLoss(): void {
    if (this.#released) return;
    for (const hold of this.#holds) {
      const loss = hold.loss();
      if (loss) this.#controller?.abort(loss);
    }
  }

  #watch(): AbortController {
    const controller = new AbortController();
    if (this.#released) return controller;
    const onLoss = (loss: LockLostError): void => controller.abort(loss);
    const onCancel = (): void => controller.abort(this.#callerSignal?.reason);
    for (const hold of this.#holds) hold.onLoss.add(onLoss);
    this.#callerSignal?.addEventListener('abort', onCancel);
    if (this.#callerSignal?.aborted) onCancel();
    this.#stopWatching = () => {
      for (const hold of this.#holds) hold.onLoss.delete(onLoss);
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
