import { setTimeout as sleep } from 'node:timers/promises';
import type { Context } from 'aws-lambda';
import { v7 as uuidv7 } from 'uuid';
import { nowMs } from '../clock.ts';
import { type Invocation, type LockBackend, locked } from '../lock/index.ts';
import { describe, StockError } from './errors.ts';
import { type Call, type Commands, type Job, ruleOf, type WriteName } from './job.ts';
import { Loader } from './load.ts';
import type { Note } from './note.ts';
import { Queue, type SentError, toStockError } from './queue.ts';
import { type Reader, readersOf } from './reader.ts';
import { type Settlement, settle } from './settle.ts';
import type { Outcome, StockStore, Writer } from './stores/store.ts';

export interface EngineOptions {
  store: StockStore;
  /** Where calls queue. The strategies differ in this and in `locksRows`, and in nothing else. */
  backend: LockBackend;
  locksRows?: boolean;
  maxQueue?: number;
}

/** `locked(engine.lockOptions, engine.settleGroup)` gets a call served, once `prepare` has resolved. */
export interface Engine {
  store: StockStore;
  connect(): Promise<void>;
  /** Does all that must come before the lock. */
  prepare(call: Call): Promise<void>;
  lockOptions: Queue['lockOptions'];
  /** What the lock's holder does with everybody's jobs. */
  settleGroup(jobs: Job[], context: Invocation): Promise<Settlement>;
  /** The same path for callers without a middy chain. It rejects with a `StockError` if the rules gave no answer. */
  submit(call: Call): Promise<Outcome>;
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
  const clock = {
    now: nowMs,
    wallMs: () => Date.now(),
    sleep: (ms: number) => (ms >= 1 ? sleep(ms) : Promise.resolve()),
  };

  const withWriter = (work: (writer: Writer) => Promise<Settlement>): Promise<Settlement> =>
    locksRows && store.withRowLocks ? store.withRowLocks(work) : work(store);

  const settleGroup: Engine['settleGroup'] = async (jobs, context) => {
    const remainingMs = context.getRemainingTimeInMillis?.() ?? Number.POSITIVE_INFINITY;
    const limitMs = Math.min(SETTLE_LIMIT_MS, remainingMs - ANSWER_RESERVE_MS);
    const found = locksRows ? undefined : (context.lock?.note as Note);
    const { results, note } = await withWriter((writer) =>
      settle(jobs, { writer, loader, clock, limitMs, note: found }),
    );
    return {
      results: results.map((result) => (result instanceof StockError ? forSending(result) : result)),
      note,
    };
  };

  const settleUnderLock = locked(queue.lockOptions, settleGroup);

  const reader = readersOf(store, (inventory, which) => run(inventory, 'releaseHolds', which));

  const prepare: Engine['prepare'] = async (call) => {
    await queue.connect();
    call.prepared = await ruleOf(call).prepare?.(reader(call.inventory), call.input);
  };

  const submit: Engine['submit'] = async (call) => {
    try {
      await prepare(call);
      return await settleUnderLock(call, {} as Context);
    } catch (error) {
      throw call.signal?.aborted && error === call.signal.reason ? error : toStockError(error);
    }
  };

  const run: Engine['run'] = async (inventory, command, input) =>
    resultOf(await submit({ id: uuidv7(), inventory, command, input })) as never;

  return {
    store,
    connect: () => queue.connect(),
    prepare,
    lockOptions: queue.lockOptions,
    settleGroup,
    submit,
    run,
    reader,
    lockKey: (inventory) => queue.connect().then(() => queue.keyOf(inventory)),
  };
}

export function resultOf(outcome: Outcome): unknown {
  if ('refusal' in outcome) throw new StockError(outcome.refusal);
  return outcome.value;
}

const forSending = ({ message, problem, cause }: StockError): SentError =>
  Object.assign(new Error(message), { problem, reason: cause === undefined ? undefined : describe(cause) });
