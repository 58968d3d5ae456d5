import { hash } from 'node:crypto';
import { nowMs } from '../clock.ts';
import {
  type GroupedOptions,
  type LockBackend,
  LockBackendError,
  LockBusyError,
  LockOutcomeUnknownError,
} from '../lock/index.ts';
import { busy, outcomeUnknown, type Problem, StockError } from './errors.ts';
import { type Call, isUrgent, JOB_FORMAT, type Job, jobOf, keepsRefusal, readsOf } from './job.ts';
import { type Scope, scopeOf } from './records.ts';
import { failureOf } from './stores/conditions.ts';
import type { Outcome, StockStore } from './stores/store.ts';

/** Short, because a dead holder stalls its whole inventory for one lease. */
const LEASE_MS = 1500;
const WAIT_MS = 5000;
const URGENT_WAIT_MS = 18_000;
const MAX_HOLD_MS = 15_000;
/** How much of the queue buyers may fill when they will probably be refused. */
const HOPELESS_SHARE = 0.8;
const MAX_REMEMBERED_ITEMS = 10_000;
const CONNECTION_TRUST_MS = 5000;

/** How calls wait at their inventory's lock. There is one queue, so buyers are served in their order of arrival. */
export class Queue {
  /** For `locked`. They apply once `connect` has resolved. */
  readonly lockOptions: GroupedOptions<Call, Job, Outcome>;
  readonly #store: StockStore;
  /** The items that this instance last saw sold out or closed. The rules still decide on every order for them. */
  readonly #refusedItems = new Set<Scope>();
  #connection?: { ready: Promise<void>; trustedUntilMs: number };
  #storeId = '';
  #roundTripMs = 0;

  constructor(store: StockStore, backend: LockBackend, maxQueue: number) {
    this.#store = store;
    this.lockOptions = {
      backend,
      key: ({ inventory }) => this.keyOf(inventory),
      leaseMs: () => LEASE_MS + 3 * this.#roundTripMs,
      waitMs: (call) => (isUrgent(call) ? URGENT_WAIT_MS : WAIT_MS + 5 * this.#roundTripMs),
      maxHoldMs: MAX_HOLD_MS,
      signal: (call) => call.signal,
      maxQueue: (call) => (this.#isHopeless(call) ? Math.ceil(maxQueue * HOPELESS_SHARE) : maxQueue),
      group: {
        name: JOB_FORMAT,
        idempotent: true,
        job: jobOf,
        urgent: isUrgent,
        onServed: ({ result, waitedMs, groupSize, mayHaveRunBefore }, call) => {
          call.served = { waitedMs, groupSize };
          if (!isUrgent(call)) this.#learn(call, result);
          if (mayHaveRunBefore) assertFinal(call, result);
        },
      },
    };
  }

  /** Comes before the lock, or the whole queue would wait for a cold holder's handshake. */
  connect(): Promise<void> {
    if (!this.#connection || nowMs() >= this.#connection.trustedUntilMs) {
      this.#connection = { ready: this.#identifyStore(), trustedUntilMs: Number.POSITIVE_INFINITY };
    }
    return this.#connection.ready;
  }

  /** With the store in the key, two stages on one lock server neither wait for each other nor swap buyers. */
  keyOf(inventory: string): string {
    return `inventory:${inventory}@${this.#storeId}`;
  }

  async #identifyStore(): Promise<void> {
    try {
      const { id, roundTripMs } = await this.#store.identify();
      this.#storeId = hash('sha256', id, 'hex').slice(0, 16);
      this.#roundTripMs = Math.round(roundTripMs);
      this.#connection = { ready: Promise.resolve(), trustedUntilMs: nowMs() + CONNECTION_TRUST_MS };
    } catch (error) {
      this.#connection = undefined;
      throw error;
    }
  }

  #isHopeless(call: Call): boolean {
    return this.#refusedItems.size > 0 && itemsOf(call).some((item) => this.#refusedItems.has(item));
  }

  #learn(call: Call, outcome: Outcome): void {
    if (!('refusal' in outcome)) {
      if (this.#refusedItems.size > 0) for (const item of itemsOf(call)) this.#refusedItems.delete(item);
      return;
    }
    if (this.#refusedItems.size >= MAX_REMEMBERED_ITEMS) this.#refusedItems.clear();
    const { code, sku = '', lines = [] } = outcome.refusal;
    const isClosed = code === 'not-on-sale' || code === 'unknown-item';
    const refused = (isClosed ? [sku] : lines.map((line) => line.sku)).map((each) =>
      scopeOf(each, call.inventory),
    );
    const named = itemsOf(call);
    // A refusal may name only what the order's items take.
    const isForTaken = refused.length > 0 && !refused.some((item) => named.includes(item));
    for (const item of isForTaken ? named : refused) this.#refusedItems.add(item);
  }
}

/** Only a receipt stops the copy of a refused job that a stalled holder may still have. */
function assertFinal({ idempotencyKey }: Call, outcome: Outcome): void {
  if ('value' in outcome || outcome.refusal.code === 'idempotency-mismatch') return;
  if (!keepsRefusal(outcome.refusal, !idempotencyKey))
    throw outcomeUnknown('An earlier holder did not answer');
}

const itemsOf = (call: Call): Scope[] =>
  (readsOf(call).skus ?? []).map((sku) => scopeOf(sku, call.inventory));

/** An error travels from the holder as JSON, without its class or its cause. These fields make the journey. */
export interface SentError extends Error {
  problem?: Problem;
  reason?: string;
}

/** What any error on the way to or from the holder means for the caller. */
export function toStockError(error: unknown): StockError {
  if (error instanceof StockError) return error;
  if (error instanceof LockBusyError) return busy(error);
  if (error instanceof LockBackendError) return failureOf(error);
  if (error instanceof LockOutcomeUnknownError) return outcomeUnknown(error);
  const { problem, reason } = Object(error) as SentError;
  if (problem) return new StockError(problem, reason);
  return new StockError({ code: 'internal', detail: 'The service failed; its log has the cause' }, error);
}
