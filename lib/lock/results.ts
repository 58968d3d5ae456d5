import { format } from 'node:util';

/** In place of a result: the job was not run, and goes back to the front of the queue. */
export const DEFERRED: unique symbol = Symbol.for('stocklock.deferred');

/** Serves a group: one entry per job, in order. An entry that is an Error, or rejects, fails only its job. */
export type Serve<Job, Result, Context> = (
  jobs: Job[],
  context: Context,
) => Reply<Result> | Promise<Reply<Result>>;

/** `note` is a small JSON value for the next holder of the same group. */
type Reply<Result> = Entries<Result> | { results: Entries<Result>; note?: unknown };
type Entries<Result> = readonly (Entry<Result> | PromiseLike<Entry<Result>>)[];
type Entry<Result> = Result | Error | typeof DEFERRED;

/** Every result travels as JSON, also one that stays in its process, so that a caller cannot tell who served it. */
export type SentResult = {
  groupSize: number;
  workMs: number;
  value?: unknown;
  error?: object;
  deferred?: true;
};

const MAX_NOTE_LENGTH = 16 * 1024;

/**
 * Never rejects. When `serve` as a whole throws, and `mayRetry` says that its jobs can safely run again,
 * the group is halved until the job at fault is alone.
 */
export async function serveGroup(
  jobs: unknown[],
  serve: (jobs: unknown[]) => unknown,
  mayRetry: () => boolean,
): Promise<{ entries: unknown[]; note?: string }> {
  try {
    const reply = await serve(jobs);
    const { results, note } = Array.isArray(reply) ? { results: reply, note: undefined } : Object(reply);
    if (!Array.isArray(results) || results.length !== jobs.length) {
      throw new TypeError('A grouped handler must return an array with one entry per job');
    }
    const entries = await Promise.all(results.map((entry) => Promise.resolve(entry).catch(toError)));
    const noteJson = toJson(note);
    return { entries, note: noteJson && noteJson.length <= MAX_NOTE_LENGTH ? noteJson : undefined };
  } catch (error) {
    if (jobs.length === 1 || !mayRetry()) return { entries: jobs.map(() => toError(error)) };
    const first = await serveGroup(jobs.slice(0, jobs.length >> 1), serve, mayRetry);
    const second = await serveGroup(jobs.slice(jobs.length >> 1), serve, mayRetry);
    return { entries: first.entries.concat(second.entries) };
  }
}

const toError = (thrown: unknown): Error =>
  thrown instanceof Error ? thrown : new Error(format('%s', thrown));

function toJson(value: unknown): string | undefined {
  try {
    return JSON.stringify(value);
  } catch {
    return undefined;
  }
}

export function encodeResult(entry: unknown, groupSize: number, workMs: number): string {
  try {
    if (entry === DEFERRED) return JSON.stringify({ groupSize, workMs, deferred: true });
    if (entry instanceof Error) return JSON.stringify({ groupSize, workMs, error: errorFields(entry) });
    return JSON.stringify({ groupSize, workMs, value: entry });
  } catch {
    return encodeResult(new TypeError('A result must have a JSON form'), groupSize, workMs);
  }
}

function errorFields(error: Error): object {
  const fields: Record<string, unknown> = { name: error.name, message: error.message, stack: error.stack };
  // for...in, because http-errors keeps `statusCode` and `expose` on the prototype.
  for (const field in error) if (toJson(Reflect.get(error, field))) fields[field] = Reflect.get(error, field);
  return fields;
}
