import type { Writable } from 'node:stream';
import type middy from '@middy/core';
import { buildHandlers } from '../../lib/cli/serve.ts';
import { openService, type Service } from '../../lib/service/service.ts';
import { type Env, readSettings } from '../../lib/service/settings.ts';
import type { ImportRow } from '../../lib/stock/commands/import-rows.ts';
import type { Engine } from '../../lib/stock/engine.ts';
import { STRATEGIES } from '../../lib/stock/strategies.ts';
import { bucketedProcedure, splitIntoBuckets } from './buckets.ts';
import { conditionalUpdate } from './conditional-update.ts';
import { lockedSale } from './locked-sale.ts';
import { LOCKS, SPIN_LOCK_TABLE } from './locks.ts';
import { luaScript } from './lua.ts';
import { noLock, processLock } from './naive.ts';
import { pointSelect } from './point-select.ts';
import { sellProcedure, storedProcedure } from './procedure.ts';
import { COUNT_UNITS, setUpUnits } from './skip-locked.ts';
import type { Submit } from './tables.ts';
import { unguarded } from './unguarded.ts';

/** A way to settle orders inside the same handler stack. Without `submit` it is stocklock itself. */
interface Contender {
  env?: Env;
  submit?(env: Env): Submit;
  /** `submit` answers reads instead of orders. */
  onlyReads?: true;
  /** Statements for before the run and after it. */
  setUp?(items: ImportRow[]): string[];
  finish?: string;
  mysqlArgs?: string[];
  /** The rows in which it keeps one item. */
  rowsFor?(item: ImportRow): ImportRow[];
  engine?(ours: Engine): Engine;
}

const ON_REDIS = { STOCKLOCK_STORE: 'redis' };

export const NAIVE: Record<string, Contender> = {
  'no-lock': { submit: noLock },
  'process-lock': { submit: processLock },
};

export const CONTENDERS: Record<string, Contender> = {
  ...Object.fromEntries(STRATEGIES.map((name) => [name, { env: { STOCKLOCK_STRATEGY: name } }])),
  ...Object.fromEntries(
    Object.entries(LOCKS).map(([name, open]) => [
      name,
      { submit: (env: Env) => lockedSale(env, open(env)), setUp: () => [SPIN_LOCK_TABLE] },
    ]),
  ),
  'conditional-update': { submit: conditionalUpdate },
  'stored-procedure': { submit: storedProcedure, setUp: () => [sellProcedure()] },
  'bucketed-procedure': {
    submit: bucketedProcedure,
    setUp: () => [sellProcedure()],
    rowsFor: splitIntoBuckets,
  },
  'skip-locked': {
    submit: storedProcedure,
    setUp: setUpUnits,
    finish: COUNT_UNITS,
    mysqlArgs: ['--transaction-isolation=READ-COMMITTED'],
  },
  'point-select': { submit: pointSelect, onlyReads: true },
  'redis-store': { env: ON_REDIS },
  'lua-script': { env: ON_REDIS, submit: luaScript },
};

export async function openContender(
  name: string,
  env: Env,
  logOutput?: Writable,
): Promise<{ service: Service; build: typeof buildHandlers }> {
  const contender = { ...CONTENDERS, ...NAIVE, unguarded: { engine: unguarded } }[name] as Contender;
  const service = await openService(readSettings({ ...env, ...contender.env }), logOutput);
  const stock = contender.engine?.(service.stock) ?? service.stock;
  const submit = contender.submit?.(env);
  if (!submit) return { service: { ...service, stock }, build: buildHandlers };
  return {
    service: { ...service, stock: { ...stock, async prepare() {} } },
    build(api) {
      const handlers = buildHandlers(api);
      (handlers[contender.onlyReads ? 'reads' : 'deduct-stock'] as unknown as middy.MiddyfiedHandler).handler(
        submit as never,
      );
      return handlers;
    },
  };
}
