import middy from '@middy/core';
import type { Context } from 'aws-lambda';
import * as v from 'valibot';
import { acquireKeys, currentLease, type Keys } from './acquire.ts';
import type { Answer } from './batcher.ts';
import { batcherFor, type GroupIdentity, identityEntries } from './group.ts';
import type { Lease } from './lease.ts';
import { assertOptions, type Policy, policyEntries, type Terms, termsFor } from './options.ts';
import type { Serve } from './outcome.ts';

export type LockContext = Context & { lock: Lease };
type PerEvent<Event, Value> = Value | ((event: Event, context: Context) => Value);

/** The options that may differ from one request to the next. */
type Limits = 'leaseMs' | 'waitMs' | 'maxQueue';

export interface LockedOptions<Event> extends Omit<Policy, Limits> {
  leaseMs?: PerEvent<Event, number>;
  waitMs?: PerEvent<Event, number>;
  maxQueue?: PerEvent<Event, number>;
  key: PerEvent<Event, Keys>;
  remark?: PerEvent<Event, string>;
  signal?: PerEvent<Event, AbortSignal | undefined>;
}

export interface LockOptions<Event> extends LockedOptions<Event> {
  /** If you pass middy this option together with a `timeoutEarlyResponse`, pass the same value here. */
  timeoutEarlyInMillis?: number;
}

export interface GroupedOptions<Event, Job, Result = unknown> extends LockedOptions<Event> {
  key: PerEvent<Event, string>;
  group: GroupIdentity & {
    /** What the holder needs to know of this request, as JSON. */
    job(event: Event, context: Context): Job;
    /** An urgent job goes ahead of all waiters that are not, and a full queue does not refuse it. */
    urgent?: PerEvent<Event, boolean>;
    onServed?(answer: Answer<Result>, event: Event): void;
  };
}

const perEvent = (schema: v.GenericSchema): v.GenericSchema =>
  v.optional(v.lazy((option) => (option instanceof Function ? v.function() : schema)));

const lockedEntries = {
  ...policyEntries,
  key: v.union([v.string(), v.array(v.string()), v.function()]),
  leaseMs: perEvent(policyEntries.leaseMs),
  waitMs: perEvent(policyEntries.waitMs),
  maxQueue: perEvent(policyEntries.maxQueue),
  remark: perEvent(v.string()),
  signal: perEvent(v.instance(AbortSignal)),
};
const lockOptions = v.strictObject({ ...lockedEntries, timeoutEarlyInMillis: v.optional(v.number()) });
const lockedOptions = v.strictObject({
  ...lockedEntries,
  group: v.optional(
    v.strictObject({
      ...identityEntries,
      job: v.function(),
      urgent: perEvent(v.boolean()),
      onServed: v.optional(v.function()),
    }),
  ),
});

type Request<Event> = middy.Request<Event, unknown, Error, LockContext>;
type Middleware<Event> = middy.MiddlewareObj<Event, unknown, Error, LockContext>;
type Handler<Event, Result> = (event: Event, context: Context) => Promise<Result>;

const MIDDY_EARLY_TIMEOUT_MS = 5;
const TIMER_SLACK_MS = 5;

/** Holds a lock while the handler runs. It goes last in the chain; `locked` has no such rule. */
export function lock<Event>(options: LockOptions<Event>): Middleware<Event> {
  assertOptions(lockOptions, options);
  const { timeoutEarlyInMillis = MIDDY_EARLY_TIMEOUT_MS } = options;
  const leases = new WeakMap<Request<Event>, Lease>();

  // After middy's early timeout the handler is still running, so the lease is left to end with the invocation.
  const handlerMayBeRunning = ({ context, error }: Request<Event>): boolean =>
    (error?.cause as { package?: string } | undefined)?.package === '@middy/core' ||
    (timeoutEarlyInMillis > 0 &&
      context.getRemainingTimeInMillis?.() <= timeoutEarlyInMillis + TIMER_SLACK_MS);

  const release = async (request: Request<Event>): Promise<void> => {
    if (!handlerMayBeRunning(request)) await leases.get(request)?.release();
  };

  return {
    name: 'lock',
    async before(request) {
      const { event, context } = request;
      const keys = valueFor(options.key, event, context);
      const lease = await acquireKeys(keys, termsOf(options, event, context), context.lock);
      leases.set(request, lease);
      // A copy, because callers may share one context between requests.
      request.context = { ...context, lock: lease };
    },
    after: release,
    onError: (request) => release(request).catch(() => {}),
  };
}

/**
 * Takes the lock around a handler, where no middy hook or timeout can come between the two. With `group`,
 * the handler serves the jobs of everybody who waits, and each caller gets its own result.
 */
export function locked<Event, Job, Result>(
  options: GroupedOptions<Event, Job, Result>,
  serve: Serve<Job, Result, LockContext>,
): Handler<Event, Result>;
export function locked<Event, Result>(
  options: LockedOptions<Event> & { group?: undefined },
  handler: (event: Event, context: LockContext) => Result | Promise<Result>,
): Handler<Event, Result>;
export function locked(
  options: GroupedOptions<unknown, unknown> | (LockedOptions<unknown> & { group?: undefined }),
  work: (input: never, context: LockContext) => unknown,
): Handler<unknown, unknown> {
  assertOptions(lockedOptions, options);
  if (options.group) return lockedGroup(options, work);
  const { group: _, ...plain } = options;
  // Async, because middy awaits only native promises, and a query builder's thenable must not outlive the lock.
  const inner = middy({ timeoutEarlyInMillis: 0 });
  inner
    .use(lock({ ...plain, timeoutEarlyInMillis: 0 }))
    .handler(async (event, context) => currentLease.run(context.lock, work, event as never, context));
  return inner;
}

function lockedGroup<Event>(
  options: GroupedOptions<Event, unknown>,
  serve: (jobs: never, context: LockContext) => unknown,
): Handler<Event, unknown> {
  const { group } = options;
  const batcher = batcherFor(group);
  return async (event, context = {} as Context) => {
    const answer = await batcher.submit(
      valueFor(options.key, event, context),
      group.job(event, context),
      termsOf(options, event, context, valueFor(group.urgent, event, context)),
      (jobs, lease) => serve(jobs as never, { ...context, lock: lease }),
    );
    group.onServed?.(answer, event);
    return answer.result;
  };
}

function valueFor<Event, Value>(option: PerEvent<Event, Value>, event: Event, context: Context): Value {
  return option instanceof Function ? option(event, context) : option;
}

function termsOf<Event>(
  options: LockedOptions<Event>,
  event: Event,
  context: Context,
  urgent?: boolean,
): Terms {
  const of = <Value>(option?: PerEvent<Event, Value>): Value | undefined => valueFor(option, event, context);
  const { backend, maxHoldMs, leaseMs, waitMs, maxQueue, remark, signal } = options;
  return termsFor(
    { backend, maxHoldMs, leaseMs: of(leaseMs), waitMs: of(waitMs), maxQueue: of(maxQueue) },
    { context, urgent, remark: of(remark), signal: of(signal) },
  );
}
