import { msUntil, waitFor } from '../clock.ts';
import { GROUP_BYTES, type Job } from './backend.ts';
import { type Answer, answerOrDefer, type Caller, type Callers, fail, payloadOf } from './caller.ts';
import { LockBusyError } from './errors.ts';
import { lead } from './lead.ts';
import { hasGivenUp, type Terms } from './terms.ts';
import { Waiter } from './waiter.ts';

/** Callers in this process that share one place in a key's queue. While one request waits, the next fills. */
export class Backlog {
  #unsent = new Set<Caller>();
  #isSending = false;
  /** The unsent callers, and those whose jobs are in a request or a group and may yet come back. */
  #unanswered = 0;
  readonly #identity: Omit<Job, 'payload'>;
  readonly #onEmpty: () => void;

  constructor(identity: Omit<Job, 'payload'>, onEmpty: () => void) {
    this.#identity = identity;
    this.#onEmpty = onEmpty;
  }

  isFullFor({ isUrgent, maxQueue }: Terms): boolean {
    return this.#isSending && this.#unsent.size >= maxQueue && !isUrgent;
  }

  async answer({ terms, payload, serve }: Pick<Caller, 'terms' | 'payload' | 'serve'>): Promise<Answer> {
    let caller!: Caller;
    const answered = new Promise<Answer>((resolve, reject) => {
      caller = { terms, payload, serve, resolve, reject };
    });
    this.#unanswered++;
    this.#unsent.add(caller);
    void this.#sendAll();
    try {
      await waitFor(answered, msUntil(terms.waitUntilMs), terms.signal);
      // Once its job is in a request, it is the request that gives up.
      if (this.#unsent.delete(caller)) fail(caller);
      return await answered;
    } finally {
      if (--this.#unanswered === 0) this.#onEmpty();
    }
  }

  /** Callers whose jobs did not run go first, if they still want to. */
  #putBack(callers: Caller[]): void {
    const patient: Caller[] = [];
    for (const caller of callers) {
      if (hasGivenUp(caller.terms)) fail(caller);
      else patient.push(caller);
    }
    if (patient.length === 0) return;
    this.#unsent = new Set([...patient, ...this.#unsent]);
    void this.#sendAll();
  }

  /** Removes the first callers, as many as fit one request. */
  #take(): Caller[] {
    const taken: Caller[] = [];
    let size = 0;
    for (const caller of this.#unsent) {
      if (size >= GROUP_BYTES / 2) break;
      size += caller.payload.length + ','.length;
      this.#unsent.delete(caller);
      taken.push(caller);
    }
    return taken;
  }

  async #sendAll(): Promise<void> {
    if (this.#isSending) return;
    this.#isSending = true;
    while (this.#unsent.size > 0) {
      const callers = this.#take() as Callers;
      try {
        await this.#send(callers);
      } catch (error) {
        for (const caller of callers) fail(caller, error);
      }
    }
    this.#isSending = false;
  }

  /** Queues `callers` as one request. Resolves when the next may follow. */
  async #send(callers: Callers): Promise<void> {
    const job = { ...this.#identity, payload: payloadOf(callers) };
    const waiter = new Waiter({ ...sharedTerms(callers), job });
    const ending = await waiter.wait();
    for (const caller of callers) caller.mayHaveRun ||= waiter.mayHaveRun;
    if (ending.state === 'holding')
      return lead(ending, { queued: callers, late: this.#take() }, (deferred) => this.#putBack(deferred));
    if (ending.state === 'served') return this.#putBack(answerOrDefer(callers, JSON.parse(ending.result)));
    // When it ended because some callers gave up, the others go on.
    if (callers.some((caller) => hasGivenUp(caller.terms))) return this.#putBack(callers);
    throw new LockBusyError(callers[0].terms.key);
  }
}

/** A shared request is withdrawn as soon as any of its callers gives up. */
function sharedTerms(callers: Callers): Terms {
  const [{ terms, wasDeferred = false }] = callers;
  const signals = callers.flatMap((caller) => caller.terms.signal ?? []);
  return {
    ...terms,
    // A deferred job has queued once already.
    isUrgent: terms.isUrgent || wasDeferred,
    maxQueue: Math.max(...callers.map((caller) => caller.terms.maxQueue)),
    waitUntilMs: Math.min(...callers.map((caller) => caller.terms.waitUntilMs)),
    signal: signals.length > 1 ? AbortSignal.any(signals) : signals[0],
  };
}
