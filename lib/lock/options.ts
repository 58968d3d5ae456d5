import * as v from 'valibot';
import { MAX_INT32 } from '../clock.ts';
import type { LockBackend } from './backend.ts';
import type { Lease } from './lease.ts';

export interface Policy {
  backend: LockBackend;
  /** How many may hold the key at once. Default 1. Among callers that disagree, the lowest number counts. */
  permits?: number;
  /** `shared` holders hold together, and keep `exclusive` ones out. */
  mode?: 'exclusive' | 'shared';
  /** How long the lock outlives a holder that stops renewing it. Default 10 s. */
  leaseMs?: number;
  /** How long to wait for a turn. Default 10 s; 0 tries once. */
  waitMs?: number;
  /** The key stays taken this long after its grant, even once it is released. */
  minHoldMs?: number;
  /** Renewal stops after this long. Default 15 minutes; may be `Infinity`. */
  maxHoldMs?: number;
  /** With this many waiters ahead, fail at once as busy. Default 10,000. */
  maxQueue?: number;
}

/** The parts of a Lambda context that the lock reads. */
export interface Invocation {
  getRemainingTimeInMillis?(): number;
  functionName?: string;
  awsRequestId?: string;
  lock?: Lease;
}

export interface Call {
  /** Ends the wait, and aborts the lease's signal too. */
  signal?: AbortSignal;
  /** Shown beside the holder by `backend.list()`. */
  remark?: string;
  /** Keeps the wait and the lease inside the invocation's remaining time. */
  context?: Invocation;
}

export interface GroupedCall extends Call {
  /** The job goes ahead of all waiters that are not urgent, and a full queue does not refuse it. */
  urgent?: boolean;
}

const MAX_KEY_BYTES = 1024;

export const whole = (min: number): v.GenericSchema<number> =>
  v.pipe(v.number(), v.integer(), v.minValue(min), v.maxValue(MAX_INT32));

export const policyEntries = {
  backend: v.custom((given) => Object(given).request, 'must be a backend, which since 0.2.0 has request()'),
  permits: v.optional(whole(1)),
  mode: v.optional(v.picklist(['exclusive', 'shared'])),
  leaseMs: v.optional(whole(1)),
  waitMs: v.optional(whole(0)),
  minHoldMs: v.optional(whole(0)),
  maxHoldMs: v.optional(v.pipe(v.number(), v.minValue(1))),
  maxQueue: v.optional(whole(0)),
};

export const callEntries = {
  signal: v.optional(v.instance(AbortSignal)),
  remark: v.optional(v.string()),
  context: v.optional(v.custom((given) => typeof given === 'object' && !!given, 'must be a Lambda context')),
};

export const urgentEntries = { urgent: v.optional(v.boolean()) };

/** Returns a plain copy, which has inherited options too. */
export function checkOptions<Options>(schema: v.GenericSchema, options: Options): Options {
  const { issues: [issue] = [], output } = v.safeParse(schema, options);
  if (!issue) return output as Options;
  const problem = issue.expected === 'never' ? 'there is no such option' : issue.message;
  throw new TypeError(`Lock option "${v.getDotPath(issue) ?? 'options'}": ${problem}`);
}

export function assertKey(key: unknown): asserts key is string {
  // Half a surrogate pair has no UTF-8 form, so two such keys would become one.
  const isText = typeof key === 'string' && key !== '' && !/\p{Cs}/u.test(key);
  if (isText && Buffer.byteLength(key) <= MAX_KEY_BYTES) return;
  throw new TypeError(`A lock key must be well-formed text of 1 to ${MAX_KEY_BYTES} bytes`);
}
