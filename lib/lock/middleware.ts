import { finished, Readable } from 'node:stream';
import type { Context } from 'aws-lambda';
import * as v from 'valibot';
import { acquireKeys, type Keys, runUnder } from './acquire.ts';
import type { Answer } from './batcher.ts';
import { batcherFor, type GroupIdentity, identityEntries } from './group.ts';
import type { HeldLease } from './held-lease.ts';
import type { Lease } from './lease.ts';
import { assertOptions, callEntries, type Policy, policyEntries, type Terms, termsFor } from './options.ts';
import type { Serve } from './results.ts';
import { resumeToken } from './resume.ts';

// middy is described by shape and never imported, so that the one in use is yours.

export type LockContext = Context & { lock: Lease };
type PerEvent<Event, Value> = Value | ((event: Event, context: Context) => Value);
type Varying = Omit<Policy, 'backend'> & {
  key?: Keys;
  token?: string;
  remark?: string;
  signal?: AbortSignal;
};

/** Give `key`, or a `token` to resume a lock that was handed over. All but `backend` may depend on the request. */
export type LockedOptions<Event> = Pick<Policy, 'backend'> & {
  [Name in keyof Varying]?: PerEvent<Event, Varying[Name]>;
};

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

type Request<Event> = {
  event: Event;
  context: LockContext;
  response: unknown;
  error: Error | null | undefined;
};
type Hook<Event> = (request: Request<Event>) => Promise<void>;
type Middleware<Event> = { name: string; before: Hook<Event>; after: Hook<Event>; onError: Hook<Event> };
type Handler<Event, Result> = (event: Event, context: Context) => Promise<Result>;

const perEvent = (schema: v.GenericSchema): v.GenericSchema =>
  v.optional(v.lazy((option) => (typeof option === 'function' ? v.function() : schema)));

const { backend, ...limits } = policyEntries;
const varying = { ...limits, remark: callEntries.remark, signal: callEntries.signal };
const entries = {
  backend,
  ...Object.fromEntries(Object.entries(varying).map(([name, schema]) => [name, perEvent(schema)])),
  key: perEvent(v.union([v.string(), v.array(v.string())])),
  token: perEvent(v.string()),
};
const group = v.strictObject({
  ...identityEntries,
  job: v.function(),
  urgent: perEvent(v.boolean()),
  onServed: v.optional(v.function()),
});
const lockOptions = v.strictObject({ ...entries, timeoutEarlyInMillis: v.optional(v.number()) });
const lockedOptions = v.strictObject({ ...entries, group: v.optional(group) });

const MIDDY_EARLY_TIMEOUT_MS = 5;
const TIMER_SLACK_MS = 5;

/** Holds a lock while the handler runs. It goes last in the chain; `locked` has no such rule. */
export function lock<Event>(options: LockOptions<Event>): Middleware<Event> {
  assertOptions(lockOptions, options);
  const leaseFor = leaseSource(options);
  const { timeoutEarlyInMillis = MIDDY_EARLY_TIMEOUT_MS } = options;
  const leases = new WeakMap<Request<Event>, HeldLease>();

  // After middy's early timeout the handler is still running, so the lease is left to end with the invocation.
  function leaseToEnd(request: Request<Event>): HeldLease | undefined {
    const hasTimedOut =
      Object(request.error?.cause).package === '@middy/core' ||
      (timeoutEarlyInMillis > 0 &&
        request.context.getRemainingTimeInMillis?.() <= timeoutEarlyInMillis + TIMER_SLACK_MS);
    return hasTimedOut ? undefined : leases.get(request);
  }

  return {
    name: 'lock',
    async before(request) {
      const lease = await leaseFor(request.event, request.context);
      leases.set(request, lease);
      // A copy, because callers may share one context between requests.
      request.context = { ...request.context, lock: lease };
    },
    after: (request) => releaseAfter(request.response, leaseToEnd(request)),
    onError: async (request) => void (await leaseToEnd(request)?.end()),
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
  const leaseFor = leaseSource(options);
  if (options.group) return lockedGroup(options, work);
  return async (event, context = {} as Context) => {
    const lease = await leaseFor(event, context);
    const response = await runUnder(lease, () => work(event as never, { ...context, lock: lease }));
    await releaseAfter(response, lease);
    return response;
  };
}

function lockedGroup<Event>(
  options: GroupedOptions<Event, unknown>,
  serve: (jobs: never, context: LockContext) => unknown,
): Handler<Event, unknown> {
  const { job, urgent, onServed } = options.group;
  const batcher = batcherFor(options.group);
  return async (event, context = {} as Context) => {
    const answer = await batcher.submit(
      valueFor(options.key, event, context),
      job(event, context),
      termsOf(options, event, context, valueFor(urgent, event, context)),
      (jobs, lease) => serve(jobs, { ...context, lock: lease }),
    );
    onServed?.(answer, event);
    return answer.result;
  };
}

function leaseSource<Event>(
  options: LockedOptions<Event>,
): (event: Event, context: Context & { lock?: Lease }) => Promise<HeldLease> {
  const { key, token } = options;
  if ((key === undefined) === (token === undefined))
    throw new TypeError('Lock option "key": give it or "token"');
  return (event, context) =>
    token
      ? resumeToken(valueFor(token, event, context), termsOf(options, event, context))
      : acquireKeys(valueFor(key, event, context) as Keys, termsOf(options, event, context), context.lock);
}

/** A response that is a stream, or has one as its body, does its work while it is read. */
async function releaseAfter(response: unknown, lease?: HeldLease): Promise<void> {
  const stream = [response, Object(response).body].find(
    (each) => each instanceof Readable || each instanceof ReadableStream,
  );
  if (stream) finished(stream as Readable, () => lease?.end());
  else await lease?.release();
}

function valueFor<Event, Value>(option: PerEvent<Event, Value>, event: Event, context: Context): Value {
  return typeof option === 'function' ? Reflect.apply(option, undefined, [event, context]) : option;
}

function termsOf<Event>(
  options: LockedOptions<Event>,
  event: Event,
  context: Context,
  urgent?: boolean,
): Terms {
  const values: Record<string, unknown> = { backend: options.backend, context, urgent };
  for (const [name, schema] of Object.entries(varying)) {
    const option = options[name as keyof typeof varying];
    values[name] = valueFor<Event, unknown>(option, event, context);
    if (values[name] !== option && !v.is(schema, values[name])) assertOptions(v.object(varying), values);
  }
  return termsFor(values as unknown as Policy, values);
}
