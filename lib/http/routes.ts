import * as v from 'valibot';
import { MAX_QUANTITY, MAX_STOCK } from '../stock/model.ts';
import {
  DEFAULT_INVENTORY,
  inventorySchema,
  skuSchema,
  text,
  timestampMs,
  wholeNumber,
} from '../stock/text.ts';
import type { Role } from './auth.ts';

export interface Route {
  method: 'GET' | 'POST' | 'PUT' | 'PATCH';
  path: string;
  summary: string;
  /** The least role that may call it; `null` needs no key. */
  role: Role | null;
  /** The path's and the query's parameters. */
  params: v.GenericSchema<unknown, { inventory: string }> & { entries: v.ObjectEntries };
  body?: v.GenericSchema;
}

export const routeKey = ({ method, path }: Route): string => `${method} ${path}`;

export const MAX_BODY_BYTES = 64 * 1024;
export const MAX_LINES = 100;

const inventory = v.optional(inventorySchema, DEFAULT_INVENTORY);
const params = <Entries extends v.ObjectEntries>(
  entries: Entries,
): v.StrictObjectSchema<Entries & { inventory: typeof inventory }, undefined> =>
  v.strictObject({ ...entries, inventory });

const sku = skuSchema;
const id = text(255);
const digits = (min: number, max: number): v.GenericSchema<string, number> =>
  v.pipe(v.string(), v.digits('must be a whole number'), v.transform(Number), wholeNumber(min, max));
const limit = v.optional(digits(1, 1000), '100');

const lines = v.pipe(
  v.array(v.strictObject({ sku, quantity: wholeNumber(1, MAX_QUANTITY) }), 'must be an array'),
  v.minLength(1, 'must have at least one line'),
  v.maxLength(MAX_LINES, `must have at most ${MAX_LINES} lines`),
);
const order = { lines, customer: v.optional(text(255)) };

/** Every route, declared once. The handlers, the plain host and the OpenAPI document all read this. */
export const routes = {
  deductStock: {
    method: 'POST',
    path: '/deduct-stock',
    summary: 'Sell all of the lines, or none',
    role: 'checkout',
    params: params({}),
    body: v.strictObject(order),
  },
  holdStock: {
    method: 'POST',
    path: '/holds',
    summary: 'Set stock aside while the buyer pays',
    role: 'checkout',
    params: params({}),
    body: v.strictObject({ ...order, ttlSeconds: v.optional(wholeNumber(1, 86_400), 600) }),
  },
  getOrder: {
    method: 'GET',
    path: '/orders/{id}',
    summary: 'Read an order',
    role: 'checkout',
    params: params({ id }),
  },
  confirmOrder: {
    method: 'POST',
    path: '/orders/{id}/confirm',
    summary: 'Turn a hold into a sale',
    role: 'checkout',
    params: params({ id }),
  },
  cancelOrder: {
    method: 'POST',
    path: '/orders/{id}/cancel',
    summary: 'Restock a hold, or what is left of a sale',
    role: 'checkout',
    params: params({ id }),
  },
  returnLines: {
    method: 'POST',
    path: '/orders/{id}/returns',
    summary: 'Restock part of a sale',
    role: 'admin',
    params: params({ id }),
    body: v.strictObject({ lines }),
  },
  listItems: {
    method: 'GET',
    path: '/items',
    summary: 'List items in the byte order of their SKUs',
    role: 'admin',
    params: params({
      limit,
      cursor: v.optional(v.pipe(v.string(), v.regex(/^([\da-f]{2})+$/, 'must be a nextCursor'))),
    }),
  },
  getItem: {
    method: 'GET',
    path: '/items/{sku}',
    summary: 'Read an item',
    role: 'checkout',
    params: params({ sku }),
  },
  setItem: {
    method: 'PUT',
    path: '/items/{sku}',
    summary: 'Create an item, or overwrite its available stock',
    role: 'admin',
    params: params({ sku }),
    body: v.strictObject({
      available: wholeNumber(0, MAX_STOCK),
      expectedVersion: v.optional(wholeNumber(0, Number.MAX_SAFE_INTEGER)),
    }),
  },
  configureItem: {
    method: 'PATCH',
    path: '/items/{sku}',
    summary: 'Change the terms of sale; null clears one',
    role: 'admin',
    params: params({ sku }),
    body: v.pipe(
      v.strictObject({
        limitPerCustomer: v.nullish(wholeNumber(1, MAX_QUANTITY)),
        saleStartsAt: v.nullish(timestampMs),
        saleEndsAt: v.nullish(timestampMs),
        paused: v.optional(v.boolean('must be true or false')),
      }),
      v.minEntries(1, 'must change at least one setting'),
    ),
  },
  adjustItem: {
    method: 'POST',
    path: '/items/{sku}/adjustments',
    summary: 'Add or remove available stock',
    role: 'admin',
    params: params({ sku }),
    body: v.strictObject({ delta: wholeNumber(-MAX_STOCK, MAX_STOCK), reason: v.optional(text(255)) }),
  },
  getLedger: {
    method: 'GET',
    path: '/items/{sku}/ledger',
    summary: 'List every change to an item, oldest first',
    role: 'admin',
    params: params({ sku, limit, cursor: v.optional(digits(0, Number.MAX_SAFE_INTEGER)) }),
  },
  listLocks: {
    method: 'GET',
    path: '/locks',
    summary: "List the inventory's locks in use",
    role: 'admin',
    params: params({}),
  },
  health: {
    method: 'GET',
    path: '/health',
    summary: 'Check the databases and the schema',
    role: null,
    params: params({}),
  },
  openApi: { method: 'GET', path: '/openapi.json', summary: 'This document', role: null, params: params({}) },
} as const satisfies Record<string, Route>;
