/**
 * What became of one job, as JSON. Every result takes this form, also one that stays in its process, so
 * that a caller cannot tell who served it.
 */
export type Outcome = { groupSize: number; workMs: number } & (
  | { value?: unknown }
  | { error: object }
  | { deferred: true }
);

/** In place of a result: the job was not run, and goes back to the front of the queue. */
export const DEFERRED: unique symbol = Symbol.for('stocklock.deferred');

/** Serves a group: one entry per job, in order. An entry that is an Error, or rejects, fails only its job. */
export type Serve<Job, Result, Context> = (
  jobs: Job[],
  context: Context,
) => Entries<Result> | Promise<Entries<Result>>;

type Entries<Result> = readonly (Entry<Result> | PromiseLike<Entry<Result>>)[];
type Entry<Result> = Result | Error | typeof DEFERRED;

/**
 * Never rejects. When `serve` as a whole throws, and `mayRetry` says that its jobs can safely run again,
 * the group is halved until the job at fault is alone.
 */
export async function serveGroup<Job>(
  jobs: Job[],
  serve: (jobs: Job[]) => unknown,
  mayRetry: () => boolean,
): Promise<unknown[]> {
  try {
    const entries = await serve(jobs);
    if (!Array.isArray(entries) || entries.length !== jobs.length) {
      throw new TypeError('A grouped handler must return an array with one entry per job');
    }
    return await Promise.all(entries.map((entry) => Promise.resolve(entry).catch(toError)));
  } catch (error) {
    if (jobs.length === 1 || !mayRetry()) return jobs.map(() => toError(error));
    const half = jobs.length >> 1;
    const first = await serveGroup(jobs.slice(0, half), serve, mayRetry);
    return first.concat(await serveGroup(jobs.slice(half), serve, mayRetry));
  }
}

const toError = (thrown: unknown): Error => (thrown instanceof Error ? thrown : new Error(String(thrown)));

export function encodeOutcome(entry: unknown, groupSize: number, workMs: number): string {
  if (entry === DEFERRED) return JSON.stringify({ groupSize, workMs, deferred: true });
  if (entry instanceof Error) return JSON.stringify({ groupSize, workMs, error: errorFields(entry) });
  try {
    return JSON.stringify({ groupSize, workMs, value: entry });
  } catch (error) {
    return encodeOutcome(toError(error), groupSize, workMs);
  }
}

function errorFields(error: Error): object {
  const fields: Record<string, unknown> = { name: error.name, message: error.message, stack: error.stack };
  // for...in, because http-errors keeps `statusCode` and `expose` on the prototype.
  for (const field in error) {
    try {
      fields[field] = JSON.parse(JSON.stringify(Reflect.get(error, field)));
    } catch {
      // A field that has no JSON form stays behind.
    }
  }
  return fields;
}

export const decodeError = (fields: object): Error => Object.assign(new Error(), fields);
