import { openService, type Service } from '../../lib/service/service.ts';
import { type Env, readSettings, STRATEGIES } from '../../lib/service/settings.ts';
import type { Submit } from '../../lib/stock/strategies.ts';
import { lockedSale } from './locked-sale.ts';
import { LOCKS } from './locks.ts';
import { luaScript } from './lua.ts';
import { noLock, processLock } from './naive.ts';
import { conditionalUpdate, storedProcedure } from './sql.ts';
import { unguarded } from './unguarded.ts';

/** A way to settle orders inside the same handler stack. Without `submit` it is stocklock itself. */
interface Contender {
  env?: Env;
  submit?(env: Env, service: Service): Submit;
}

const ON_REDIS = { STOCKLOCK_STORE: 'redis' };

export const NAIVE: Record<string, Contender> = {
  'no-lock': { submit: noLock },
  'process-lock': { submit: processLock },
};

export const CONTENDERS: Record<string, Contender> = {
  ...Object.fromEntries(STRATEGIES.map((name) => [name, { env: { STOCKLOCK_STRATEGY: name } }])),
  ...Object.fromEntries(
    Object.entries(LOCKS).map(([name, open]) => [name, { submit: (env: Env) => lockedSale(env, open(env)) }]),
  ),
  'conditional-update': { submit: conditionalUpdate },
  'stored-procedure': { submit: storedProcedure },
  'redis-store': { env: ON_REDIS },
  'lua-script': { env: ON_REDIS, submit: luaScript },
};

export async function openContender(name: string, env: Env, logFd?: number): Promise<Service> {
  const contender = { ...CONTENDERS, ...NAIVE, unguarded: { submit: unguarded } }[name] as Contender;
  const service = await openService(readSettings({ ...env, ...contender.env }), logFd);
  return { ...service, submit: contender.submit?.(env, service) ?? service.submit };
}
