import * as v from 'valibot';

export const STATUS_OF = {
  'invalid-request': 400,
  unauthorized: 401,
  forbidden: 403,
  'unknown-item': 404,
  'unknown-order': 404,
  'unknown-route': 404,
  'method-not-allowed': 405,
  'not-on-sale': 409,
  'limit-exceeded': 409,
  'insufficient-stock': 409,
  'version-conflict': 409,
  'hold-expired': 409,
  'invalid-transition': 409,
  'item-in-use': 409,
  'cursor-expired': 410,
  'too-large': 413,
  'idempotency-mismatch': 422,
  internal: 500,
  busy: 503,
  unavailable: 503,
  'outcome-unknown': 504,
} as const;

export type ProblemCode = keyof typeof STATUS_OF;

const condition = v.picklist([
  'ok',
  'down',
  'schema-behind',
  'unsafe',
  'read-only',
  'locked',
  'full',
  'no-channels',
  'closed',
]);
export type Condition = v.InferOutput<typeof condition>;
export const databasesSchema = v.partial(v.strictObject({ mysql: condition, redis: condition }));

/** What a problem may say beyond its code and detail. */
export const problemMembers = v.partial(
  v.strictObject({
    field: v.string(),
    sku: v.string(),
    lines: v.array(v.strictObject({ sku: v.string(), requested: v.number(), available: v.number() })),
    currentVersion: v.number(),
    idempotencyKey: v.string(),
    allow: v.string(),
    condition,
    databases: databasesSchema,
  }),
);

type Members = v.InferOutput<typeof problemMembers>;
export type Problem = { code: ProblemCode; detail: string } & Members;

const ErrorWithMembers = Error as new (message: string, options?: ErrorOptions) => Error & Readonly<Members>;

/** A refusal or a failure. With any code but `outcome-unknown` and `internal`, the call changed nothing. */
export class StockError extends ErrorWithMembers {
  override readonly name = 'StockError';
  readonly code: ProblemCode;

  constructor({ code, detail, ...members }: Problem, cause?: unknown) {
    super(detail, cause === undefined ? undefined : { cause });
    this.code = code;
    Object.assign(this, members);
  }

  get status(): number {
    return STATUS_OF[this.code];
  }

  /** Safe to show to any caller, unlike the cause. */
  get problem(): Problem {
    const { name: _, code, ...members } = this as Error & Omit<Problem, 'detail'>;
    return { code, detail: this.message, ...members };
  }
}

export const refusal = (code: ProblemCode, detail: string, members?: Members): StockError =>
  new StockError({ code, detail, ...members });

export const invalid = (field: string, problem: string): StockError =>
  refusal('invalid-request', `${field}: ${problem}`, { field });

export const unknownItem = (inventory: string, sku: string): StockError =>
  refusal('unknown-item', `There is no item "${sku}" in the inventory "${inventory}"`, { sku });

export const unknownOrder = (inventory: string, id: string): StockError =>
  refusal('unknown-order', `There is no order "${id}" in the inventory "${inventory}"`);

export const busy = (cause: unknown): StockError =>
  new StockError(
    { code: 'busy', detail: 'Too many requests are waiting. Nothing was changed; try again' },
    cause,
  );

export const unavailable = (condition: Condition, reason: string, cause?: unknown): StockError =>
  new StockError({ code: 'unavailable', detail: `${reason}. Nothing was changed`, condition }, cause);

export const inventoryClosed = (): StockError =>
  unavailable('closed', 'The inventory is being restored or deleted. If that was interrupted, run it again');

export function outcomeUnknown(cause: unknown, idempotencyKey?: string): StockError {
  const detail =
    'The request may have been applied. Send it again with idempotencyKey as its Idempotency-Key';
  return new StockError({ code: 'outcome-unknown', detail, idempotencyKey }, cause);
}

export function describe(error: unknown): string {
  if (!(error instanceof Error)) return String(error);
  // A refused connection to a name with several addresses has a code and no message.
  const message = error.message || String(Reflect.get(error, 'code') ?? error.name);
  return error.cause === undefined ? message : `${message}: ${describe(error.cause)}`;
}
