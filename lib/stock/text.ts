import * as v from 'valibot';

/** Text that is stored byte for byte: it has a UTF-8 form, and leaves control characters free as separators. */
export const text = (maxLength: number): v.GenericSchema<string> =>
  v.pipe(
    v.string('must be text'),
    v.nonEmpty('must not be empty'),
    v.check(
      (value) => value.length <= maxLength || [...value].length <= maxLength,
      `must be at most ${maxLength} characters`,
    ),
    v.check(
      (value) => !/[\p{Cc}\p{Cs}]/u.test(value),
      'must not contain control characters or broken Unicode',
    ),
    v.metadata({ maxLength }),
  );

export const skuSchema: v.GenericSchema<string> = v.pipe(
  text(255),
  v.check((sku) => sku !== '.' && sku !== '..', 'must not be "." or "..", which no URL can carry'),
);

export const idempotencyKeySchema: v.GenericSchema<string> = text(255);
export const inventorySchema: v.GenericSchema<string> = text(64);
export const DEFAULT_INVENTORY = 'main';

export function wholeNumber(min: number, max: number): v.GenericSchema<number> {
  const message = `must be a whole number from ${min} to ${max}`;
  return v.pipe(v.number(message), v.integer(message), v.minValue(min, message), v.maxValue(max, message));
}

const TIMESTAMP_MESSAGE = 'must be a date and time with a zone, like 2027-03-01T09:00:00Z';

/** Date.parse would read 30 February as 2 March. */
const isRealDay = (day: string): boolean => new Date(day).toJSON()?.startsWith(day) === true;

export const timestampMs: v.GenericSchema<string, number> = v.pipe(
  v.string(TIMESTAMP_MESSAGE),
  v.isoTimestamp(TIMESTAMP_MESSAGE),
  v.check((value) => isRealDay(value.slice(0, 10)) && !Number.isNaN(Date.parse(value)), TIMESTAMP_MESSAGE),
  v.transform(Date.parse),
);

export const inventoryOption = v.optional(inventorySchema, DEFAULT_INVENTORY);

export function parseOptions<Schema extends v.GenericSchema>(
  schema: Schema,
  options: unknown,
): v.InferOutput<Schema> {
  const { success, output, issues } = v.safeParse(schema, options);
  if (success) return output;
  const problem = issues[0].expected === 'never' ? 'there is no such option' : issues[0].message;
  throw new TypeError(`Option "${v.getDotPath(issues[0]) ?? 'options'}": ${problem}`);
}
