import * as v from 'valibot';
import { skuSchema, timestampMs, wholeNumber } from './text.ts';

// Each record's fields are written down here and nowhere else. Its types, its view, its OpenAPI schema and
// its row in a store all come from these. The order of the fields is part of the stored format.

export const MAX_QUANTITY = 1_000_000_000;
export const MAX_STOCK = 1_000_000_000_000;

const integer = v.pipe(v.number(), v.integer());
const isoText = v.pipe(v.string(), v.isoTimestamp());

const MAX_TAKES = 20;
const trueOrFalse = v.boolean('must be true or false');

export const lineSchema = v.strictObject({ sku: skuSchema, quantity: wholeNumber(1, MAX_QUANTITY) });

const terms = {
  limitPerCustomer: v.nullable(wholeNumber(1, MAX_QUANTITY)),
  saleStartsAt: v.nullable(timestampMs),
  saleEndsAt: v.nullable(timestampMs),
  paused: trueOrFalse,
};

const sharing = {
  /** It has no count of its own to run out, so `available` stays 0. */
  unlimited: trueOrFalse,
  /** What one unit of it also holds or sells. */
  takes: v.pipe(
    v.array(lineSchema, 'must be an array'),
    v.maxLength(MAX_TAKES, `must have at most ${MAX_TAKES} items`),
    v.check((takes) => mergeLines(takes).length === takes.length, 'must not name a SKU twice'),
  ),
};

export const saleSettings = { ...terms, ...sharing };

/** An absent setting stays as it is, and a null clears it. */
export const settingChanges = v.partial(
  v.object({
    ...terms,
    paused: v.nullable(terms.paused),
    unlimited: v.nullable(sharing.unlimited),
    takes: v.nullable(sharing.takes),
  }),
).entries;

const counts = {
  sku: v.string(),
  /** Grows by one with every change, each of which writes the ledger entry of that number. */
  version: integer,
  /** A store keeps a shortfall here as a negative number, so that units which come back pay it off. */
  available: integer,
  held: integer,
  sold: integer,
};

const itemFields = { ...counts, ...saleSettings };

export const storedItemFields = {
  ...counts,
  ...terms,
  /** The import that last set `available`, so that running it again skips this item. */
  importId: v.nullable(v.string()),
  ...sharing,
  /** Its record stays, because its orders name it and its version must never repeat. */
  deleted: v.boolean(),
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
    'amend',
    'reacquire',
    'write-off',
    'count',
    'delete',
    'carried',
  ]),
  availableDelta: integer,
  heldDelta: integer,
  soldDelta: integer,
  orderId: v.nullable(v.string()),
  reason: v.nullable(v.string()),
};

export const storedEntryFields = { sku: v.string(), ...entryFields };

export const itemSchema = v.pipe(v.strictObject({ ...itemFields, shortfall: integer }), v.title('Item'));
export const entrySchema = v.strictObject(entryFields);

export const STATUSES = ['held', 'confirmed', 'cancelled', 'expired'] as const;

export const orderSchema = v.pipe(
  v.strictObject({
    id: v.string(),
    status: v.picklist(STATUSES),
    lines: v.array(
      v.strictObject({
        sku: v.string(),
        quantity: integer,
        remaining: v.nullable(integer),
        returned: v.optional(integer),
      }),
    ),
    customer: v.optional(v.string()),
    reference: v.optional(v.string()),
    createdAt: isoText,
    /** Present exactly when the order was placed as a hold. */
    expiresAt: v.optional(isoText),
  }),
  v.title('Order'),
);

const changeFields = {
  type: v.picklist([
    'order.held',
    'order.confirmed',
    'order.amended',
    'order.cancelled',
    'order.expired',
    'order.returned',
    'item.changed',
    'item.deleted',
  ]),
  order: v.optional(orderSchema),
  item: v.optional(itemSchema),
};

export const eventSchema = v.strictObject({ ...changeFields, at: isoText, cursor: v.string() });

/** The form that callers see, with times as text. */
type Shown<Fields extends v.ObjectEntries> = v.InferInput<v.StrictObjectSchema<Fields, undefined>>;
/** The form that the rules and the stores use, with times in milliseconds since 1970. */
export type Stored<Fields extends v.ObjectEntries> = v.InferOutput<v.StrictObjectSchema<Fields, undefined>>;

export type Item = v.InferInput<typeof itemSchema>;
export type StoredItem = Stored<typeof storedItemFields>;
export type SaleSettings = Stored<typeof saleSettings>;
export type LedgerEntry = Shown<typeof entryFields>;
export type StoredEntry = Stored<typeof storedEntryFields>;
export type Order = v.InferInput<typeof orderSchema>;
export type OrderLine = Order['lines'][number];
export type StockEvent = v.InferInput<typeof eventSchema>;
/** An event as a commit writes it. Its time and its place in the feed are those of the commit. */
export type Change = Shown<typeof changeFields>;
export type Line = { sku: string; quantity: number };

export interface Contents {
  lines: Omit<OrderLine, 'remaining'>[];
  /** For each line, all that one unit of it took. Absent if no line took anything. */
  parts?: Line[][];
}

export interface StoredOrder extends Order, Pick<Contents, 'parts'> {
  version: number;
  /** For each line, its item's version after this order last changed it. It lets an audit run during a sale. */
  itemVersions: number[];
  /** The same for the other items that it has changed: those that its lines take, or that it once had. */
  otherVersions?: [sku: string, version: number][];
}

/** The fields by which orders are indexed, the most selective first. */
export const ORDER_INDEXES = ['reference', 'customer', 'status'] as const;
export type OrderKey = [index: (typeof ORDER_INDEXES)[number], value: string];

/** The units of a line that the customer still has. */
export const kept = (line: Contents['lines'][number]): number => line.quantity - (line.returned ?? 0);

/** The units of each item that the lines still have, with all that they took. */
export function unitsOf({ lines, parts }: Contents): Map<string, number> {
  const units = new Map<string, number>();
  const add = (sku: string, quantity: number): unknown => units.set(sku, (units.get(sku) ?? 0) + quantity);
  for (const [index, line] of lines.entries()) {
    add(line.sku, kept(line));
    for (const { sku, quantity } of parts?.[index] ?? []) add(sku, quantity * kept(line));
  }
  return units;
}

export const mergeLines = (lines: Line[]): Line[] =>
  Array.from(unitsOf({ lines }), ([sku, quantity]) => ({ sku, quantity }));

export const versionsOf = ({ lines, itemVersions, otherVersions = [] }: StoredOrder): Map<string, number> =>
  new Map([
    ...lines.map(({ sku }, index) => [sku, itemVersions[index] as number] as const),
    ...otherVersions,
  ]);

export const COUNTS = ['available', 'held', 'sold'] as const;
export type Counts = Record<(typeof COUNTS)[number], number>;

export type FieldKind = 'time' | 'number' | 'boolean' | 'array' | 'text';

export function kindOf(field: v.ObjectEntries[string]): FieldKind {
  const plain = 'wrapped' in field ? (field.wrapped as v.GenericSchema) : field;
  if (plain === timestampMs) return 'time';
  return plain.type === 'number' || plain.type === 'boolean' || plain.type === 'array' ? plain.type : 'text';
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

const shownItem = viewOf(itemFields);
export const itemView = (item: StoredItem): Item => ({
  ...shownItem(item),
  available: Math.max(0, item.available),
  shortfall: Math.max(0, -item.available),
});
export const entryView = viewOf(entryFields);
export const orderView = ({ version, parts, itemVersions, otherVersions, ...order }: StoredOrder): Order =>
  order;

/** In a scope, any SKU or any customer. No real one is empty. */
export const ALL = '';

/** A SKU and a customer, joined by a character that neither can contain. It names a tally, or a list of holds. */
export type Scope = `${string}\x1f${string}`;
export const scopeOf = (sku: string, customer: string = ALL): Scope => `${sku}\x1f${customer}`;
export const splitScope = (scope: Scope): [sku: string, customer: string] =>
  scope.split('\x1f') as [string, string];

/** Tallies whose customer starts with a control character keep other counts. No real customer can. */
export const isCustomer = (name: string): boolean => name >= ' ';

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
export function holdKeys(order: (Order & Contents) | undefined): HoldKey[] {
  if (order?.status !== 'held') return [];
  const customers = order.customer === undefined ? [ALL] : [ALL, order.customer];
  const scopes = [...unitsOf(order).keys()].flatMap((sku) =>
    customers.map((customer) => scopeOf(sku, customer)),
  );
  const expiresAtMs = expiryOf(order);
  return [scopeOf(ALL), ...scopes].map((scope) => ({ scope, expiresAtMs, orderId: order.id }));
}
