import type { Context } from 'aws-lambda';
import { nowMs } from '../clock.ts';
import type { LockBackend } from '../lock/backend.ts';
import { LockBusyError, LockError, LockOutcomeUnknownError } from '../lock/errors.ts';
import { type LockContext, locked } from '../lock/middleware.ts';
import type { Invocation } from '../lock/options.ts';
import { type HeadStart, HeadStarts } from './head-start.ts';
import { lockKey } from './locks.ts';
import type { Command, Outcome } from './model.ts';
import { type Limits, settle } from './settle.ts';
import { SoldOutMemory } from './sold-out.ts';
import { type Load, StockFailure, type StockStore } from './store.ts';

/** Filled in along the way, for the request's log line. */
export interface Trace {
  lockWaitMs?: number;
  groupSize?: number;
}

/** Gets one command settled. Rejects with a `StockFailure` when the rules gave no answer. */
export type Submit = (command: Command, context?: Invocation, trace?: Trace) => Promise<Outcome>;

/** Short, because a dead holder stalls its whole inventory for one lease. */
const LEASE_MS = 1500;
const WAIT_MS = 5000;
const SETTLE_MS = 5000;
const ANSWER_RESERVE_MS = 200;
/** Part of the group's name: change it with the shape of `Command` or `Outcome`, or the meaning of a rule. */
const COMMAND_FORMAT = 1;

interface Submission {
  command: Command;
  trace: Trace;
}

/** `redis-lock` and `mysql-lock`: whoever gets the inventory's lock settles the whole queue in one commit. */
export function lockStrategy(store: StockStore, backend: LockBackend, maxQueue: number): Submit {
  const soldOut = new SoldOutMemory();
  const headStarts = new HeadStarts(store.load);
  const settleUnderLock = locked<Submission, Command, Outcome>(
    {
      backend,
      key: ({ command }) => lockKey(command.inventory, soldOut.expectsRefusal(command)),
      leaseMs: LEASE_MS,
      waitMs: WAIT_MS,
      maxHoldMs: 2 * SETTLE_MS,
      maxQueue,
      group: {
        // With the store in the name, two stages that share a lock server never serve each other's buyers.
        name: `stock ${COMMAND_FORMAT} ${store.identity}`,
        idempotent: true,
        job: ({ command }) => command,
        onServed({ waitedMs, groupSize }, { trace }) {
          trace.lockWaitMs = Math.round(waitedMs);
          trace.groupSize = groupSize;
          headStarts.learn(groupSize);
        },
      },
    },
    (commands, context: LockContext & { headStart?: HeadStart }) => {
      const load = context.headStart?.(commands, context.lock.waitedMs) ?? store.load;
      return settle(load, commands, { ...limitsOf(context), signal: context.lock.signal });
    },
  );

  return async (command, context = {}, trace = {}) => {
    // Connect first, or the whole queue would wait for a cold holder's handshake.
    await store.ready();
    const headStart = headStarts.begin(command);
    const lockContext = headStart ? { ...context, headStart } : context;
    try {
      const outcome = await settleUnderLock({ command, trace }, lockContext as Context);
      soldOut.learn(command, outcome);
      return outcome;
    } catch (error) {
      throw error instanceof LockError ? new LockFailure(error) : error;
    }
  };
}

export class LockFailure extends StockFailure {
  readonly lockError: LockError;

  constructor(error: LockError) {
    const isUnknown = error instanceof LockOutcomeUnknownError;
    super(isUnknown ? 'outcome-unknown' : error instanceof LockBusyError ? 'busy' : 'unavailable', error);
    this.lockError = error;
  }
}

/** No lock: the guarded commit refuses stale decisions, and the loser tries again. */
export const optimisticStrategy =
  (store: StockStore): Submit =>
  (command, context) =>
    settleAlone(store.load, command, context);

/** The items' rows stay locked from the load to the commit. */
export function pessimisticStrategy({ withRowLocks }: StockStore): Submit {
  if (!withRowLocks) throw new TypeError('This store has no row locks');
  return (command, context) => withRowLocks((load) => settleAlone(load, command, context));
}

async function settleAlone(load: Load, command: Command, context: Invocation = {}): Promise<Outcome> {
  const [outcome] = await settle(load, [command], limitsOf(context));
  if (outcome instanceof Error) throw outcome;
  return outcome as Outcome;
}

function limitsOf(context: Invocation): Limits {
  const remainingMs = context.getRemainingTimeInMillis?.() ?? Number.POSITIVE_INFINITY;
  return { deadlineMs: nowMs() + Math.min(SETTLE_MS, remainingMs - ANSWER_RESERVE_MS) };
}
