import { setTimeout as sleep } from 'node:timers/promises';
import type { Context } from 'aws-lambda';
import { v7 as uuidv7 } from 'uuid';
import { nowMs } from '../clock.ts';
import { type Invocation, type LockBackend, locked } from '../lock/index.ts';
import { describe, StockError } from './errors.ts';
import type { Call, Commands, Job, WriteName } from './job.ts';
import { Loader } from './load.ts';
import { Queue, type SentError, toStockError } from './queue.ts';
import { type Reader, readersOf } from './reader.ts';
import { type Settled, settle } from './settle.ts';
import type { Outcome, StockStore, Writer } from './stores/store.ts';

export interface EngineOptions {
  store: StockStore;
  /** Where calls queue. The strategies differ in this and in `locksRows`, and in nothing else. */
  backend: LockBackend;
  locksRows?: boolean;
  maxQueue?: number;
}

/** `locked(engine.queue, engine.settle)` gets a call served, once `connect` has resolved. */
export interface Engine {
  store: StockStore;
  connect(): Promise<void>;
  queue: Queue['options'];
  /** What the lock's holder does with everybody's jobs. */
  settle(jobs: Job[], context: Invocation): Promise<Settled[]>;
  /** The same path for callers without a middy chain. It rejects with a `StockError` if the rules gave no answer. */
  submit(call: Call, signal?: AbortSignal): Promise<Outcome>;
  /** Submits a command with no idempotency key, and throws its refusal. */
  run<Name extends WriteName>(
    inventory: string,
    command: Name,
    input: Parameters<Commands[Name]['rule']>[1],
  ): Promise<ReturnType<Commands[Name]['rule']>>;
  reader(inventory: string): Reader;
  lockKey(inventory: string): Promise<string>;
}

const DEFAULT_MAX_QUEUE = 5000;
const SETTLE_LIMIT_MS = 5000;
const ANSWER_RESERVE_MS = 200;

export function createEngine({
  store,
  backend,
  locksRows,
  maxQueue = DEFAULT_MAX_QUEUE,
}: EngineOptions): Engine {
  const queue = new Queue(store, backend, maxQueue);
  const loader = new Loader();
  const clock = { now: nowMs, sleep: (ms: number) => (ms >= 1 ? sleep(ms) : Promise.resolve()) };

  const settleGroup: Engine['settle'] = async (jobs, context) => {
    const remainingMs = context.getRemainingTimeInMillis?.() ?? Number.POSITIVE_INFINITY;
    const limitMs = Math.min(SETTLE_LIMIT_MS, remainingMs - ANSWER_RESERVE_MS);
    const settleWith = (writer: Writer): Promise<Settled[]> =>
      settle(jobs, { writer, loader, clock, limitMs });
    const results = await (locksRows && store.withRowLocks
      ? store.withRowLocks(settleWith)
      : settleWith(store)
    ).catch((error: unknown) =>
      error instanceof StockError ? jobs.map(() => error) : Promise.reject(error),
    );
    return results.map((result) => (result instanceof StockError ? forSending(result) : result));
  };

  const signals = new WeakMap<Call, AbortSignal>();
  const serve = locked({ ...queue.options, signal: (call) => signals.get(call) }, settleGroup);

  const submit: Engine['submit'] = async (call, signal) => {
    if (signal) signals.set(call, signal);
    try {
      await queue.connect();
      return await serve(call, {} as Context);
    } catch (error) {
      throw signal?.aborted && error === signal.reason ? error : toStockError(error);
    }
  };

  const run: Engine['run'] = async (inventory, command, input) =>
    resultOf(await submit({ id: uuidv7(), inventory, command, input })) as never;

  return {
    store,
    connect: () => queue.connect(),
    queue: queue.options,
    settle: settleGroup,
    submit,
    run,
    reader: readersOf(store, (inventory, which) => run(inventory, 'releaseHolds', which)),
    lockKey: (inventory) => queue.connect().then(() => queue.keyOf(inventory)),
  };
}

export function resultOf(outcome: Outcome): unknown {
  if ('refusal' in outcome) throw new StockError(outcome.refusal);
  return outcome.value;
}

const forSending = ({ message, problem, cause }: StockError): SentError =>
  Object.assign(new Error(message), { problem, reason: cause === undefined ? undefined : describe(cause) });
