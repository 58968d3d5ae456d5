import * as v from 'valibot';
import { wholeNumber } from '../text.ts';

// What the commands that answer in pages share.

export const limitField = v.optional(wholeNumber(1, 1000), 100);
export const cursorField = (pattern: RegExp): v.OptionalSchema<v.GenericSchema<string>, undefined> =>
  v.optional(v.pipe(v.string('must be a nextCursor'), v.regex(pattern, 'must be a nextCursor')));
export const nextCursorField = v.nullable(v.string());
export const nameCursorField = cursorField(/^([\da-f]{2})+$/);

/** One page of records that come in the order of their names, and its `nextCursor`. */
export async function pageByName<Entry>(
  { cursor = '', limit }: { cursor?: string; limit: number },
  readAfter: (name: string, limit: number) => Promise<Entry[]>,
  nameOf: (entry: Entry) => string,
): Promise<[Entry[], string | null]> {
  const found = await readAfter(Buffer.from(cursor, 'hex').toString(), limit + 1);
  const last = found.length > limit ? found[limit - 1] : undefined;
  return [found.slice(0, limit), last ? Buffer.from(nameOf(last)).toString('hex') : null];
}

/** A page of the largest orders still fits a gateway's response. */
export const LINES_PER_PAGE = 4000;
