import { finished, Readable } from 'node:stream';
import type { Context } from 'aws-lambda';
import * as v from 'valibot';
import { acquireKeys, runUnder } from './acquire.ts';
import { batcher, type GroupIdentity, identityEntries } from './batcher.ts';
import type { Answer } from './caller.ts';
import type { HeldLease } from './held-lease.ts';
import type { Lease } from './lease.ts';
import { type LockedOptions, optionsResolver, type PerEvent, type Resolved } from './middleware-options.ts';
import { checkOptions, urgentEntries } from './options.ts';
import type { Serve } from './results.ts';
import { resumeToken } from './resume.ts';

// middy is described by shape and never imported, so that the one in use is yours.

export type LockContext = Context & { lock: Lease };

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

const groupSchema = v.strictObject({
  ...identityEntries,
  job: v.function(),
  urgent: v.optional(v.union([v.boolean(), v.function()])),
  onServed: v.optional(v.function()),
});
const urgentSchema = v.object(urgentEntries);

const MIDDY_EARLY_TIMEOUT_MS = 5;
const TIMER_SLACK_MS = 5;

/** Holds a lock while the handler runs. It goes last in the chain; `locked` has no such rule. */
export function lock<Event>(options: LockOptions<Event>): Middleware<Event> {
  const optionsFor = optionsResolver(options, { timeoutEarlyInMillis: v.optional(v.number()) });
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
      const lease = await leaseFor(optionsFor(request.event, request.context));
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
  const optionsFor = optionsResolver(options, { group: v.optional(groupSchema) });
  if (!options.group) {
    return async (event, context = {} as Context) => {
      const lease = await leaseFor(optionsFor(event, context));
      const response = await runUnder(lease, () => work(event as never, { ...context, lock: lease }));
      await releaseAfter(response, lease);
      return response;
    };
  }
  const { job, urgent, onServed } = options.group;
  const submit = batcher(options.group);
  return async (event, context = {} as Context) => {
    const isUrgent = typeof urgent === 'function' ? urgent(event, context) : urgent;
    checkOptions(urgentSchema, { urgent: isUrgent });
    const call = { ...(optionsFor(event, context) as Resolved & { key: string }), urgent: isUrgent };
    const answer = await submit(call, job(event, context), (jobs, lock) => work(jobs, { ...context, lock }));
    onServed?.(answer, event);
    return answer.result;
  };
}

const leaseFor = (options: Resolved): Promise<HeldLease> =>
  options.isResuming ? resumeToken(options.token, options) : acquireKeys(options);

/** A response that is a stream, or has one as its body, does its work while it is read. */
async function releaseAfter(response: unknown, lease?: HeldLease): Promise<void> {
  const stream = [response, Object(response).body].find(
    (each) => each instanceof Readable || each instanceof ReadableStream,
  );
  if (stream) finished(stream as Readable, () => lease?.end());
  else await lease?.release();
}
