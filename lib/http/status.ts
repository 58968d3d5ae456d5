import * as v from 'valibot';
import { NO_FIELDS, type Query } from '../stock/command.ts';
import { databasesSchema, refusal } from '../stock/errors.ts';
import { type NamedRoute, stockRoutes } from '../stock/interface.ts';
import { failureOf } from '../stock/stores/conditions.ts';
import { STORES, STRATEGIES } from '../stock/strategies.ts';
import type { Api } from './api.ts';

/** A route about the service rather than its stock. */
export type StatusRoute = NamedRoute & Query<{ inventory: string }, unknown, Api>;

const integer = v.pipe(v.number(), v.integer());
const holder = v.strictObject({
  host: v.string(),
  pid: integer,
  functionName: v.optional(v.string()),
  requestId: v.optional(v.string()),
  remark: v.optional(v.string()),
  fence: integer,
  expiresAt: v.pipe(v.string(), v.isoTimestamp()),
});

const lockSchema = v.strictObject({ key: v.string(), holder: v.nullable(holder), queueLength: integer });
const healthSchema = v.strictObject({
  status: v.picklist(['ok', 'degraded']),
  store: v.picklist(STORES),
  strategy: v.picklist(STRATEGIES),
  databases: databasesSchema,
  detail: v.optional(v.string()),
});

export type LockInUse = v.InferInput<typeof lockSchema>;
export type HealthReport = v.InferInput<typeof healthSchema>;

const listLocks: StatusRoute = {
  name: 'listLocks',
  routeKey: 'GET /locks',
  summary: "List the inventory's locks in use",
  role: 'admin',
  fields: NO_FIELDS,
  result: v.pipe(v.strictObject({ locks: v.array(lockSchema) }), v.title('Locks')),
  async answer({ stock, lockBackends }, { inventory }) {
    const key = await stock.lockKey(inventory);
    const answers = await Promise.allSettled(lockBackends.map((backend) => backend.list([key])));
    const failures = answers.filter((answer) => answer.status === 'rejected');
    if (failures[0] && failures.length === answers.length) throw failureOf(failures[0].reason);
    const locks = answers.flatMap((answer) => (answer.status === 'fulfilled' ? answer.value : []));
    return { locks: locks.map(({ holders: _, ...lock }) => lock) };
  },
};

export const health: StatusRoute = {
  name: 'health',
  routeKey: 'GET /health',
  summary: 'Check that a sale would go through',
  role: null,
  fields: NO_FIELDS,
  result: v.pipe(healthSchema, v.title('Health')),
  async answer(api) {
    const { failures, ...found } = await api.health();
    const detail = failures.map(({ message }) => message.replace(/\. Nothing was changed.*/, '')).join('. ');
    if (found.status === 'failing') throw refusal('unavailable', detail, { databases: found.databases });
    return { ...found, detail: detail || undefined };
  },
};

let document: Promise<object> | undefined;

export const openApi: StatusRoute = {
  name: 'openApi',
  routeKey: 'GET /openapi.json',
  summary: 'This document',
  role: null,
  fields: NO_FIELDS,
  result: v.pipe(v.looseObject({ openapi: v.string() }), v.title('OpenApi')),
  answer() {
    // Imported on demand, to keep it out of every cold start.
    document ??= import('./openapi.ts').then(({ openApiDocument }) =>
      openApiDocument([...stockRoutes, ...statusRoutes]),
    );
    return document;
  },
};

export const statusRoutes: StatusRoute[] = [listLocks, health, openApi];
