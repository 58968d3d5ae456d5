import * as v from 'valibot';
import { STORES, STRATEGIES } from '../service/settings.ts';
import { ENTRY_TYPES, ORDER_STATUSES } from '../stock/model.ts';
import type { EntryView, ItemView, OrderView } from '../stock/views.ts';
import { type Problem, STATUS_OF } from './problems.ts';
import type { routes } from './routes.ts';

// Only the OpenAPI document uses these; responses are not validated at run time.

const integer = v.pipe(v.number(), v.integer());
const time = v.pipe(v.string(), v.isoTimestamp());
const nextCursor = v.nullable(v.string());

const order: v.GenericSchema<OrderView> = v.strictObject({
  id: v.string(),
  status: v.picklist(ORDER_STATUSES),
  lines: v.array(
    v.strictObject({ sku: v.string(), quantity: integer, remaining: integer, returned: v.optional(integer) }),
  ),
  customer: v.optional(v.string()),
  createdAt: time,
  expiresAt: v.optional(time),
});

const item: v.GenericSchema<ItemView> = v.strictObject({
  sku: v.string(),
  available: integer,
  held: integer,
  sold: integer,
  version: integer,
  limitPerCustomer: v.nullable(integer),
  saleStartsAt: v.nullable(time),
  saleEndsAt: v.nullable(time),
  paused: v.boolean(),
});

const entry: v.GenericSchema<EntryView> = v.strictObject({
  version: integer,
  at: time,
  type: v.picklist(ENTRY_TYPES),
  availableDelta: integer,
  heldDelta: integer,
  soldDelta: integer,
  orderId: v.nullable(v.string()),
  reason: v.nullable(v.string()),
});

const holder = v.strictObject({
  host: v.string(),
  pid: integer,
  functionName: v.optional(v.string()),
  requestId: v.optional(v.string()),
  remark: v.optional(v.string()),
  fence: integer,
  expiresAt: time,
});
const lock = v.strictObject({ key: v.string(), holder: v.nullable(holder), queueLength: integer });

const databases = v.strictObject(
  v.entriesFromList(STORES, v.optional(v.picklist(['ok', 'down', 'schema-behind', 'unsafe']))),
);
const health = v.strictObject({
  status: v.picklist(['ok', 'degraded']),
  store: v.picklist(STORES),
  strategy: v.picklist(STRATEGIES),
  databases,
});

const problem = v.strictObject({
  type: v.string(),
  title: v.string(),
  status: integer,
  code: v.picklist(Object.keys(STATUS_OF) as Problem['code'][]),
  detail: v.string(),
  field: v.optional(v.string()),
  sku: v.optional(v.string()),
  lines: v.optional(v.array(v.strictObject({ sku: v.string(), requested: integer, available: integer }))),
  currentVersion: v.optional(integer),
  idempotencyKey: v.optional(v.string()),
  databases: v.optional(databases),
});

export const components = {
  Order: order,
  Item: item,
  ItemPage: v.strictObject({ items: v.array(item), nextCursor }),
  LedgerPage: v.strictObject({ entries: v.array(entry), nextCursor }),
  Locks: v.strictObject({ locks: v.array(lock) }),
  Health: health,
  OpenApi: v.looseObject({ openapi: v.string() }),
  Problem: problem,
};

export const successes: Record<keyof typeof routes, [keyof typeof components, ...statuses: number[]]> = {
  deductStock: ['Order', 201],
  holdStock: ['Order', 201],
  getOrder: ['Order', 200],
  confirmOrder: ['Order', 200],
  cancelOrder: ['Order', 200],
  returnLines: ['Order', 200],
  listItems: ['ItemPage', 200],
  getItem: ['Item', 200],
  setItem: ['Item', 200, 201],
  configureItem: ['Item', 200],
  adjustItem: ['Item', 200],
  getLedger: ['LedgerPage', 200],
  listLocks: ['Locks', 200],
  health: ['Health', 200],
  openApi: ['OpenApi', 200],
};
