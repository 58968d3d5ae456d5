import type * as v from 'valibot';
import { pause } from '../clock.ts';
import { parse, parseInput, type Route, subjectOf } from './command.ts';
import * as commands from './commands/index.ts';
import type { StockError } from './errors.ts';
import { idempotencyKeySchema } from './text.ts';

export interface CallOptions {
  /** A repeat of a write with the same key gets the first answer. Without one, each call has its own. */
  idempotencyKey?: string;
  signal?: AbortSignal;
}

type Commands = typeof commands;
type Given<Command extends Route> = NonNullable<v.InferInput<Command['fields']>>;
type Result<Command extends Route> = v.InferInput<Command['result']>;

/** The SKU or the order's id, then the fields, then the options. The options may also go among the fields. */
type Arguments<Command extends Route> = [
  ...(Command['routeKey'] extends `${string}{${string}` ? [skuOrId: string] : []),
  ...(undefined extends v.InferInput<Command['fields']>
    ? [fields?: Given<Command> & CallOptions, options?: CallOptions]
    : [fields: Given<Command> & CallOptions, options?: CallOptions]),
];

/** Await it for one page, or loop over it with `for await` for every entry of every page. */
export type Pages<Page> = Promise<Page> &
  AsyncIterable<
    Page[keyof Page] extends infer Member ? (Member extends (infer Entry)[] ? Entry : never) : never
  >;

/** What the client, `createStock` and `memoryStock` all offer. A refusal or a failure is a `StockError`. */
export type Stock = {
  [Name in keyof Commands as Commands[Name] extends Route
    ? Name
    : never]: Commands[Name] extends infer Command extends Route
    ? (
        ...args: Arguments<Command>
      ) => Result<Command> extends { nextCursor: unknown } | { cursor: unknown }
        ? Pages<Result<Command>>
        : Promise<Result<Command>>
    : never;
};

/** A command that users may call, with its method's name. */
export type NamedRoute = Route & { name: string };

export const stockRoutes: NamedRoute[] = Object.entries(commands).flatMap(([name, command]) =>
  'routeKey' in command ? { ...(command as Route), name } : [],
);

/** A valid call of a method. `named` and `fields` are as the caller gave them, and `input` is what a rule takes. */
export interface MethodCall extends CallOptions {
  route: NamedRoute;
  named?: string;
  fields: object;
  input: object;
}

/** The `Stock` whose every method checks its arguments and hands them to `send`. */
export function stockOf(send: (call: MethodCall) => Promise<unknown>): Stock {
  const methods = stockRoutes.map((route) => {
    async function call(named: string | undefined, given: object, options?: CallOptions): Promise<unknown> {
      const { idempotencyKey, signal, ...rest }: CallOptions = { ...given, ...options };
      const fields = Object.fromEntries(Object.entries(rest).filter(([, value]) => value !== undefined));
      const input = parseInput(route, named, fields);
      if (idempotencyKey !== undefined) parse(idempotencyKeySchema, idempotencyKey, 'idempotencyKey');
      signal?.throwIfAborted();
      return send({ route, named, fields, input, idempotencyKey, signal });
    }

    const method = (...args: unknown[]): Promise<unknown> => {
      const [named, fields, options] = (subjectOf(route) ? args : [undefined, ...args]) as Parameters<
        typeof call
      >;
      const first = call(named, fields, options);
      const members = Reflect.get(route.result, 'entries');
      if ('cursor' in members) {
        const { signal }: CallOptions = { ...fields, ...options };
        const next = (after: string): Promise<unknown> => call(named, { ...fields, after }, options);
        return Object.assign(first, { [Symbol.asyncIterator]: () => follow(first, next, signal) });
      }
      if (!('nextCursor' in members)) return first;
      return Object.assign(first, {
        [Symbol.asyncIterator]: () =>
          everyEntry(first, (cursor) => call(named, { ...fields, cursor }, options)),
      });
    };
    return [route.name, method];
  });
  return Object.fromEntries(methods);
}

type AnyPage = { nextCursor: string | null };

async function* everyEntry(
  first: Promise<unknown>,
  next: (cursor: string) => Promise<unknown>,
): AsyncGenerator {
  let page = (await first) as AnyPage;
  for (;;) {
    yield* Object.values<unknown>(page).filter(Array.isArray).flat();
    if (page.nextCursor === null) return;
    page = (await next(page.nextCursor)) as AnyPage;
  }
}

const FOLLOW_PAUSE_MS = 500;

/** It never ends by itself, and once it has had a page it also waits out an outage. */
async function* follow(
  first: Promise<unknown>,
  next: (cursor: string) => Promise<unknown>,
  signal?: AbortSignal,
): AsyncGenerator {
  for (let page = await first; ; ) {
    const { events, cursor } = page as { events: unknown[]; cursor: string };
    yield* events;
    if (events.length === 0) await pause(FOLLOW_PAUSE_MS, signal);
    page = await next(cursor).catch((error: StockError) =>
      error.status === 503 ? { events: [], cursor } : Promise.reject(error),
    );
  }
}
