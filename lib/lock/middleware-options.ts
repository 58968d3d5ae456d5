import type { Context } from 'aws-lambda';
import * as v from 'valibot';
import { type Keys, keysSchema } from './acquire.ts';
import {
  assertOptions,
  type Call,
  callEntries,
  type Policy,
  policyEntries,
  withInherited,
} from './options.ts';

export type PerEvent<Event, Value> = Value | ((event: Event, context: Context) => Value);
type EventOptions = Omit<Policy & Call, 'backend' | 'context'> & { key?: Keys; token?: string };

/** Give `key`, or a `token` to resume a lock that was handed over. All but `backend` may depend on the request. */
export type LockedOptions<Event> = Pick<Policy, 'backend'> & {
  [Name in keyof EventOptions]?: PerEvent<Event, EventOptions[Name]>;
};

/** The options for one event, with every function among them replaced by what it returned. */
export type ResolvedOptions = Policy & Call & { key: string; token?: string; isResuming: boolean };

const schemas: v.ObjectEntries = {
  ...policyEntries,
  remark: callEntries.remark,
  signal: callEntries.signal,
  key: v.optional(keysSchema),
  token: v.optional(v.string()),
};

/** Checks fixed options at once, and computed ones for each event. `extra` are the caller's own options. */
export function optionsResolver<Event>(
  options: LockedOptions<Event>,
  extra: v.ObjectEntries,
): (event: Event, context: Context) => ResolvedOptions {
  const given = withInherited(options);
  const computed = Object.keys(schemas).filter((name) => typeof Reflect.get(given, name) === 'function');
  const fixed = Object.fromEntries(Object.entries(given).filter(([name]) => !computed.includes(name)));
  assertOptions(v.strictObject({ ...schemas, ...extra }), fixed);
  const isResuming = options.token !== undefined;
  if (isResuming === (options.key !== undefined))
    throw new TypeError('Lock option "key": give it or "token"');

  const computedSchema = v.pick(v.object(schemas), computed as [string]);
  return (event, context) => {
    const values: Record<string, unknown> = {};
    for (const name of computed) values[name] = Reflect.get(given, name)(event, context);
    assertOptions(computedSchema, values);
    return { ...given, ...values, context, isResuming } as ResolvedOptions;
  };
}
