import type { Context } from 'aws-lambda';
import * as v from 'valibot';
import { type Keys, keysSchema } from './acquire.ts';
import { type Call, callEntries, checkOptions, type Policy, policyEntries } from './options.ts';

export type PerEvent<Event, Value> = Value | ((event: Event, context: Context) => Value);
type EventOptions = Omit<Policy & Call, 'backend' | 'context'> & { key?: Keys; token?: string };

/** Give `key`, or a `token` to resume a lock that was handed over. All but `backend` may depend on the request. */
export type LockedOptions<Event> = Pick<Policy, 'backend'> & {
  [Name in keyof EventOptions]?: PerEvent<Event, EventOptions[Name]>;
};

/** The options for one event, with every function among them replaced by what it returned. */
export type Resolved = Policy & Call & { key: Keys; token?: string; isResuming: boolean };

const { backend, ...eventEntries } = {
  ...policyEntries,
  remark: callEntries.remark,
  signal: callEntries.signal,
  key: v.optional(keysSchema),
  token: v.optional(v.string()),
};
const eventNames = Object.keys(eventEntries) as (keyof EventOptions)[];

/** Checks fixed options at once, and computed ones for each event. `extra` are the caller's own options. */
export function optionsResolver<Event>(
  options: LockedOptions<Event>,
  extra: v.ObjectEntries,
): (event: Event, context: Context) => Resolved {
  const computed = eventNames.filter((name) => typeof options?.[name] === 'function');
  const functions = Object.fromEntries(computed.map((name) => [name, v.function()]));
  const given = checkOptions(v.strictObject({ backend, ...eventEntries, ...extra, ...functions }), options);
  const isResuming = options.token !== undefined;
  if (isResuming === (options.key !== undefined))
    throw new TypeError('Lock option "key": give it or "token"');

  const computedSchema = v.pick(v.object(eventEntries), computed as [keyof EventOptions]);
  return (event, context) => {
    const values: Record<string, unknown> = {};
    for (const name of computed) values[name] = (given[name] as PerEvent<Event, never>)(event, context);
    return { ...given, ...checkOptions(computedSchema, values), context, isResuming } as Resolved;
  };
}
