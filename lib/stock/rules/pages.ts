import * as v from 'valibot';
import { wholeNumber } from '../text.ts';

// What the commands that answer in pages share.

export const limitField = v.optional(wholeNumber(1, 1000), 100);
export const cursorField = (pattern: RegExp): v.OptionalSchema<v.GenericSchema<string>, undefined> =>
  v.optional(v.pipe(v.string('must be a nextCursor'), v.regex(pattern, 'must be a nextCursor')));
export const nextCursorField = v.nullable(v.string());
