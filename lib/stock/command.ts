import * as v from 'valibot';
import type { Draft } from './draft.ts';
import { invalid } from './errors.ts';
import type { Reader } from './reader.ts';
import type { Scope } from './records.ts';
import { skuSchema, text } from './text.ts';

// How a command is defined. Its route, its validation, its OpenAPI entry and its methods on the client and
// on the engine are all derived from one such definition.

export type Role = 'checkout' | 'admin' | 'read';
export type RouteKey = `${'GET' | 'POST' | 'PUT' | 'PATCH' | 'DELETE'} /${string}`;

/** What a path may name. A path names one thing at most. */
const SUBJECTS = { sku: skuSchema, id: text(255) };
export type Subject = keyof typeof SUBJECTS;

type NamesKnownSubject<Key> = Key extends `${string}{${infer Name}}${string}`
  ? Name extends Subject
    ? unknown
    : 'Add this path parameter to SUBJECTS'
  : unknown;

export interface Route<
  Key extends RouteKey = RouteKey,
  Fields extends v.GenericSchema = v.GenericSchema,
  Result extends v.GenericSchema = v.GenericSchema,
> {
  routeKey: Key & NamesKnownSubject<Key>;
  summary: string;
  /** Who may call it besides the admin, and for a read the read-only key. `null` needs no key. */
  role: Exclude<Role, 'read'> | null;
  /** Its name in OpenAPI, where that differs from its method's. */
  operationId?: string;
  /** The body of a write, or the query of a read. */
  fields: Fields;
  result: Result;
  /** 200 if absent. */
  status?: 201 | ((input: never) => 200 | 201);
}

type Input<Key extends RouteKey, Fields extends v.GenericSchema> = v.InferOutput<Fields> &
  (Key extends `${string}{${infer Name}}${string}` ? Record<Name, string> : unknown);

/** The records to load for a rule. An order brings its items and its customer's tallies with it. */
export interface Reads {
  skus?: string[];
  /** Also what those take, up to about this many items in all. */
  reach?: number;
  /** Whose tallies of those items. The customers of `orderIds` come anyway. */
  customers?: string[];
  orderIds?: string[];
  /** Holds that have expired in these scopes. Those of `skus` come anyway. */
  expiredHolds?: Scope[];
}

export interface Rule<Given = never, Result = unknown> {
  /** A purchase waits its turn. Every other command goes ahead of purchases. */
  isPurchase?: true;
  reads(input: Given): Reads;
  /** Reads, before the lock, history that cannot change and is too long to read under it. */
  prepare?(reader: Reader, input: Given): Promise<unknown>;
  /** Changes the draft and returns the result, or throws a refusal, which undoes its changes. */
  rule(draft: Draft, input: Given, newId: string, prepared?: unknown): Result;
}

export interface Query<Given = never, Result = unknown, Source = Reader> {
  answer(source: Source, input: Given): Promise<Result>;
}

/** Defines a command that changes stock. */
export const write = <Key extends RouteKey, Fields extends v.GenericSchema, Result extends v.GenericSchema>(
  command: Route<Key, Fields, Result> & Rule<Input<Key, Fields>, v.InferInput<Result>>,
): typeof command => command;

/** Defines a command that only reads. */
export const read = <Key extends RouteKey, Fields extends v.GenericSchema, Result extends v.GenericSchema>(
  command: Route<Key, Fields, Result> & Query<Input<Key, Fields>, v.InferInput<Result>>,
): typeof command => command;

export const NO_FIELDS = v.optional(v.strictObject({}), {});

export const isRead = <Given extends Route>(route: Given): route is Given & Query<object> =>
  route.routeKey.startsWith('GET');
export const subjectOf = ({ routeKey }: Route): Subject | undefined =>
  routeKey.match(/{(\w+)}/)?.[1] as Subject;
export const fieldsOf = ({ fields }: Route): v.ObjectEntries =>
  Reflect.get('wrapped' in fields ? (fields.wrapped as object) : fields, 'entries');
export const subjectSchema = (subject: Subject): v.GenericSchema<string> => SUBJECTS[subject];

/** What a command's rule is given: the thing that its path names, and its fields. */
export function parseInput(command: Route, named: unknown, fields: unknown): object {
  const subject = subjectOf(command);
  return {
    ...(subject && { [subject]: parse(SUBJECTS[subject], named, subject) }),
    ...(parse(command.fields, fields, isRead(command) ? 'query' : 'body') as object),
  };
}

/** Throws a refusal that names the field at fault, or `whole` if there is none. */
export function parse<Schema extends v.GenericSchema>(
  schema: Schema,
  input: unknown,
  whole: string,
): v.InferOutput<Schema> {
  const result = v.safeParse(schema, input, { abortEarly: true });
  if (result.success) return result.output;
  const [issue] = result.issues;
  const field =
    v
      .getDotPath(issue)
      ?.replace(/\.(\d+)/g, '[$1]')
      .slice(0, 255) ?? whole;
  if (issue.type !== 'strict_object') throw invalid(field, issue.message);
  if (issue.expected === 'never') throw invalid(field, 'is not a known field');
  throw invalid(field, issue.input === undefined ? 'is required' : 'must be a JSON object');
}
