import * as v from 'valibot';
import { timestampMs, wholeNumber } from './text.ts';

// Each record's fields are written down here and nowhere else. Its types, its view, its OpenAPI schema and
// its row in a store all come from these. The order of the fields is part of the stored format.

export const MAX_QUANTITY = 1_000_000_000;
export const MAX_STOCK = 1_000_000_000_000;

const integer = v.pipe(v.number(), v.integer());
const isoText = v.pipe(v.string(), v.isoTimestamp());

export const saleSettings = {
  limitPerCustomer: v.nullable(wholeNumber(1, MAX_QUANTITY)),
  saleStartsAt: v.nullable(timestampMs),
  saleEndsAt: v.nullable(timestampMs),
  paused: v.boolean('must be true or false'),
};

const itemFields = {
  sku: v.string(),
  /** Grows by one with every change, each of which writes the ledger entry of that number. */
  version: integer,
  available: integer,
  held: integer,
  sold: integer,
  ...saleSettings,
};

export const storedItemFields = {
  ...itemFields,
  /** The import that last set `available`, so that running it again skips this item. */
  importId: v.nullable(v.string()),
};

const entryFields = {
  version: integer,
  at: timestampMs,
  type: v.picklist([
    'set',
    'import',
    'adjust',
    'configure',
    'sell',
    'hold',
    'confirm',
    'cancel',
    'expire',
    'return',
  ]),
  availableDelta: integer,
  heldDelta: integer,
  soldDelta: integer,
  orderId: v.nullable(v.string()),
  reason: v.nullable(v.string()),
};

export const storedEntryFields = { sku: v.string(), ...entryFields };

export const itemSchema = v.pipe(v.strictObject(itemFields), v.title('Item'));
export const entrySchema = v.strictObject(entryFields);

export const orderSchema = v.pipe(
  v.strictObject({
    id: v.string(),
    status: v.picklist(['held', 'confirmed', 'cancelled', 'expired']),
    lines: v.array(
      v.strictObject({
        sku: v.string(),
        quantity: integer,
        remaining: integer,
        returned: v.optional(integer),
      }),
    ),
    customer: v.optional(v.string()),
    createdAt: isoText,
    /** Present exactly when the order was placed as a hold. */
    expiresAt: v.optional(isoText),
  }),
  v.title('Order'),
);

/** The form that callers see, with times as text. */
type Shown<Fields extends v.ObjectEntries> = v.InferInput<v.StrictObjectSchema<Fields, undefined>>;
/** The form that the rules and the stores use, with times in milliseconds since 1970. */
export type Stored<Fields extends v.ObjectEntries> = v.InferOutput<v.StrictObjectSchema<Fields, undefined>>;

export type Item = Shown<typeof itemFields>;
export type StoredItem = Stored<typeof storedItemFields>;
export type SaleSettings = Stored<typeof saleSettings>;
export type LedgerEntry = Shown<typeof entryFields>;
export type StoredEntry = Stored<typeof storedEntryFields>;
export type Order = v.InferInput<typeof orderSchema>;
export type OrderLine = Order['lines'][number];
export type Line = Pick<OrderLine, 'sku' | 'quantity'>;

export interface StoredOrder extends Order {
  version: number;
  /** For each line, its item's version after this order last changed it. It lets an audit run during a sale. */
  itemVersions: number[];
}

export const COUNTS = ['available', 'held', 'sold'] as const;
export type Counts = Record<(typeof COUNTS)[number], number>;

export type FieldKind = 'time' | 'number' | 'boolean' | 'text';

export function kindOf(field: v.ObjectEntries[string]): FieldKind {
  const plain = 'wrapped' in field ? (field.wrapped as v.GenericSchema) : field;
  if (plain === timestampMs) return 'time';
  return plain.type === 'number' || plain.type === 'boolean' ? plain.type : 'text';
}

export const isoTime = (ms: number): string => new Date(ms).toISOString();

function viewOf<Fields extends v.ObjectEntries>(fields: Fields): (record: Stored<Fields>) => Shown<Fields> {
  const names = Object.entries(fields).map(([name, field]) => [name, kindOf(field) === 'time'] as const);
  return (record: Record<string, unknown>) => {
    const view: Record<string, unknown> = {};
    for (const [name, isTime] of names) {
      view[name] = isTime && record[name] !== null ? isoTime(record[name] as number) : record[name];
    }
    return view as Shown<Fields>;
  };
}

export const itemView = viewOf(itemFields);
export const entryView = viewOf(entryFields);
export const orderView = ({ version: _, itemVersions: __, ...order }: StoredOrder): Order => order;

/** In a scope, any SKU or any customer. No real one is empty. */
export const ALL = '';

/** A SKU and a customer, joined by a character that neither can contain. It names a tally, or a list of holds. */
export type Scope = `${string}\x1f${string}`;
export const scopeOf = (sku: string, customer: string = ALL): Scope => `${sku}\x1f${customer}`;
export const splitScope = (scope: Scope): [sku: string, customer: string] =>
  scope.split('\x1f') as [string, string];

/** An entry in the index of holds. */
export interface HoldKey {
  scope: Scope;
  expiresAtMs: number;
  orderId: string;
}

export const expiryOf = ({ expiresAt = '' }: Order): number => Date.parse(expiresAt);

export const hasRunOut = (order: Order | undefined, nowMs: number): boolean =>
  order?.status === 'held' && expiryOf(order) <= nowMs;

/** A hold is filed under everything that may need it gone: the reaper, each SKU, and each tally. */
export function holdKeys(order: Order | undefined): HoldKey[] {
  if (order?.status !== 'held') return [];
  const customers = order.customer === undefined ? [ALL] : [ALL, order.customer];
  const scopes = order.lines.flatMap(({ sku }) => customers.map((customer) => scopeOf(sku, customer)));
  const expiresAtMs = expiryOf(order);
  return [scopeOf(ALL), ...scopes].map((scope) => ({ scope, expiresAtMs, orderId: order.id }));
}
