import middy from '@middy/core';
import type { Context } from 'aws-lambda';
import * as v from 'valibot';
import { acquireKeys, currentLease, type Keys } from './acquire.ts';
import type { Answer, Combiner, Lead } from './combiner.ts';
import { combinerFor, type GroupIdentity, identityEntries } from './group.ts';
import type { Lease } from './lease.ts';
import { assertOptions, type Policy, policyEntries, type Terms, termsFor } from './options.ts';
import type { Serve } from './outcome.ts';

export type LockContext = Context & { lock: Lease };
type PerEvent<Event, Value> = Value | ((event: Event, context: Context) => Value);

export interface LockedOptions<Event> extends Policy {
  key: PerEvent<Event, Keys>;
  remark?: PerEvent<Event, string>;
  signal?: PerEvent<Event, AbortSignal | undefined>;
}

export interface LockOptions<Event> extends LockedOptions<Event> {
  /** If you pass middy this option together with a `timeoutEarlyResponse`, pass the same value here. */
  timeoutEarlyInMillis?: number;
}

export interface GroupedOptions<Event, Job> extends LockedOptions<Event> {
  key: PerEvent<Event, string>;
  group: GroupIdentity & {
    /** What the holder needs to know of this request, as JSON. */
    job(event: Event, context: Context): Job;
    onServed?(served: Omit<Answer, 'value'>, event: Event): void;
  };
}

const lockedEntries = {
  ...policyEntries,
  key: v.union([v.string(), v.array(v.string()), v.function()]),
  remark: v.optional(v.union([v.string(), v.function()])),
  signal: v.optional(v.union([v.instance(AbortSignal), v.function()])),
};
const lockOptions = v.strictObject({ ...lockedEntries, timeoutEarlyInMillis: v.optional(v.number()) });
const lockedOptions = v.strictObject({
  ...lockedEntries,
  group: v.optional(
    v.strictObject({ ...identityEntries, job: v.function(), onServed: v.optional(v.function()) }),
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
      const keys = valueFor(options.key, request);
      const lease = await acquireKeys(keys, termsOf(options, request), request.context.lock);
      leases.set(request, lease);
      // A copy, because callers may share one context between requests.
      request.context = { ...request.context, lock: lease };
    },
    after: release,
    onError: (request) => release(request).catch(() => {}),
  };
}

const LEAD = Symbol('lead');
const leadIn = (context: LockContext): Lead => Reflect.get(context, LEAD);

/** Answers early when another holder served this request; else lets the handler serve the whole group. */
function groupLock<Event, Job>(options: GroupedOptions<Event, Job>, combiner: Combiner): Middleware<Event> {
  const resultOf = ({ value, ...served }: Answer, event: Event): unknown => {
    options.group.onServed?.(served, event);
    return value;
  };
  return {
    name: 'groupLock',
    async before(request) {
      const job = options.group.job(request.event, request.context);
      const turn = await combiner.join(valueFor(options.key, request), job, termsOf(options, request));
      if ('lease' in turn) {
        request.context = Object.assign({ ...request.context, lock: turn.lease }, { [LEAD]: turn });
      } else {
        request.earlyResponse = resultOf(turn, request.event);
      }
    },
    async after(request) {
      const answer = await leadIn(request.context).finish(request.response as unknown[]);
      request.response = resultOf(answer, request.event);
    },
  };
}

/**
 * Puts the lock and the handler in a middy chain of their own. The outer chain sees an ordinary return or
 * throw, whoever did the work, and none of its hooks or timeouts can come between the two.
 */
export function locked<Event, Job, Result>(
  options: GroupedOptions<Event, Job>,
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
  const inner = middy({ timeoutEarlyInMillis: 0 });
  if (options.group) {
    inner
      .use(groupLock(options, combinerFor(options.group, work)))
      .handler((_, context) => leadIn(context).serve((jobs) => work(jobs as never, context)));
  } else {
    const { group: _, ...plain } = options;
    // Async, because middy awaits only native promises, and a query builder's thenable must not outlive the lock.
    inner
      .use(lock({ ...plain, timeoutEarlyInMillis: 0 }))
      .handler(async (event, context) => currentLease.run(context.lock, work, event as never, context));
  }
  return inner;
}

function valueFor<Event, Value>(option: PerEvent<Event, Value>, { event, context }: Request<Event>): Value {
  return option instanceof Function ? option(event, context) : option;
}

function termsOf<Event>(options: LockedOptions<Event>, request: Request<Event>): Terms {
  return termsFor(options, {
    context: request.context,
    remark: valueFor<Event, string | undefined>(options.remark, request),
    signal: valueFor(options.signal, request),
  });
}
