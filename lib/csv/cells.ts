import * as v from 'valibot';
import type { ImportRow } from '../stock/commands/import-rows.ts';
import { MAX_QUANTITY, MAX_STOCK, saleSettings } from '../stock/records.ts';
import { skuSchema, timestampMs, wholeNumber } from '../stock/text.ts';
import { FORMULA_ERROR, INVISIBLE_END, ROUNDED_NUMBER, TOTALS_LABEL, unguardText } from './text.ts';

/** "1,000" and "1.000" are each a thousand in one country and one in another, so both are refused. */
const count = (min: number, max: number): v.GenericSchema<string, number> =>
  v.pipe(
    v.string(),
    v.trim(),
    v.regex(
      /^\d+([.,](00?|0{4,}))?$/,
      'must be a whole number in plain digits, without a sign or thousands separators',
    ),
    v.transform((digits) => Number.parseInt(digits, 10)),
    wholeNumber(min, max),
  );

const orEmpty = <Value, Empty>(
  schema: v.GenericSchema<string, Value>,
  empty: Empty,
): v.GenericSchema<string, Value | Empty> =>
  v.lazy((cell) =>
    cell === ''
      ? v.pipe(
          v.string(),
          v.transform(() => empty),
        )
      : schema,
  );

const YES = ['true', 'yes', 'y', '1'];
const yesOrNo = v.pipe(
  v.string(),
  v.toLowerCase(),
  v.picklist([...YES, 'false', 'no', 'n', '0', ''], 'must be true or false'),
  v.transform((word) => YES.includes(word)),
);

const sku = v.pipe(
  v.string(),
  v.excludes('\uFFFD', 'is not UTF-8; save the file as "CSV UTF-8"'),
  v.check(
    (cell) => !ROUNDED_NUMBER.test(cell),
    'is a long number that a spreadsheet has rounded; format the column as text',
  ),
  v.check(
    (cell) => !TOTALS_LABEL.test(cell),
    "looks like a totals row; delete it, or put ' before a real SKU",
  ),
  v.check((cell) => !FORMULA_ERROR.test(cell), "is a spreadsheet's error; correct its formula"),
  v.check(
    (cell) => cell.startsWith("'") || !INVISIBLE_END.test(cell),
    "starts or ends with an invisible character; type it again, or put ' before a real SKU",
  ),
  v.transform(unguardText),
  skuSchema,
);

const takes = v.pipe(
  v.string(),
  v.parseJson({}, 'must be JSON, like [{"sku":"seat","quantity":1}]'),
  saleSettings.takes,
);

export interface Column {
  name: keyof ImportRow;
  schema: v.GenericSchema<string, unknown>;
}

/** An empty cell clears its setting. A column that is absent leaves it alone. */
export const COLUMNS: Column[] = [
  { name: 'sku', schema: sku },
  { name: 'available', schema: count(0, MAX_STOCK) },
  { name: 'version', schema: orEmpty(count(0, Number.MAX_SAFE_INTEGER), undefined) },
  { name: 'limitPerCustomer', schema: orEmpty(count(1, MAX_QUANTITY), null) },
  { name: 'saleStartsAt', schema: orEmpty(timestampMs, null) },
  { name: 'saleEndsAt', schema: orEmpty(timestampMs, null) },
  { name: 'paused', schema: yesOrNo },
  { name: 'unlimited', schema: yesOrNo },
  { name: 'takes', schema: orEmpty(takes, []) },
];
