import * as v from 'valibot';
import { type Env, readSetting, SettingError } from '../../lib/service/settings.ts';
import { STRATEGIES, type Strategy } from '../../lib/stock/strategies.ts';

/** The connections are a little under what RDS allows by default, which is one for each 12 MB of memory. */
export const SIZES = {
  small: { mysql: 'db.t4g.medium', cache: 'cache.t4g.small', maxConnections: 300 },
  medium: { mysql: 'db.r7g.large', cache: 'cache.m7g.large', maxConnections: 1300 },
  large: { mysql: 'db.r7g.xlarge', cache: 'cache.m7g.large', maxConnections: 2600 },
};

export interface OwnDatabases {
  size: keyof typeof SIZES;
  multiAz: boolean;
  hasCache: boolean;
  /** What the database was restored from. Without it on a later deploy, CloudFormation would make an empty one. */
  snapshot?: string;
}

/** What a stage remembers from one deploy to the next. */
export interface Choices {
  /** Absent when the user brings the databases. */
  own?: OwnDatabases;
  maxConnections?: number;
  /** Which of `SHELL_SETTINGS` were set. */
  settings?: string[];
}

export type Flags = Partial<Omit<OwnDatabases, 'hasCache'>> & Pick<Choices, 'maxConnections'>;

/** What serverless.yml takes from the shell of each deploy. */
const SHELL_SETTINGS = ['STORE', 'STRATEGY', 'MAX_QUEUE', 'MYSQL_CA', 'REDIS_CA', 'HAS_READ_KEY'].map(
  (name) => `STOCKLOCK_${name}`,
);

export const strategyIn = (env: Env): Strategy =>
  readSetting(env, 'STOCKLOCK_STRATEGY', v.picklist(STRATEGIES, `must be one of ${STRATEGIES.join(', ')}`)) ??
  'redis-lock';

export const bringsDatabases = (env: Env): boolean => Boolean(env.STOCKLOCK_SUBNET_IDS?.trim());

export function ownDatabases(env: Env, flags: Flags = {}, before?: OwnDatabases): OwnDatabases {
  return {
    size: flags.size ?? before?.size ?? 'small',
    multiAz: flags.multiAz ?? before?.multiAz ?? true,
    hasCache: strategyIn(env) === 'redis-lock',
    snapshot: flags.snapshot ?? before?.snapshot,
  };
}

/** A stage never changes between its own databases and the user's, because it would leave its stock behind. */
export function choose(env: Env, flags: Flags, before?: Choices): Choices {
  if (before && !before.own !== bringsDatabases(env)) {
    const problem = before.own
      ? 'must not be set, because this stage has databases of its own'
      : 'is required, because this stage uses databases that you brought';
    throw new SettingError('STOCKLOCK_SUBNET_IDS', `${problem}. To move, deploy another stage`);
  }
  const forgotten = before?.settings?.find((name) => env[name] === undefined);
  if (forgotten)
    throw new SettingError(
      forgotten,
      'was set at the last deploy. Set it again, or set it to nothing to drop it',
    );
  const chooseDatabases = bringsDatabases(env) ? chooseForGiven : chooseForOwn;
  return {
    ...chooseDatabases(env, flags, before),
    settings: SHELL_SETTINGS.filter((name) => env[name]?.trim()),
  };
}

function chooseForGiven(
  env: Env,
  { maxConnections, size, multiAz, snapshot }: Flags,
  before?: Choices,
): Choices {
  requireIds(env, 'STOCKLOCK_SUBNET_IDS', 'subnet');
  requireIds(env, 'STOCKLOCK_SECURITY_GROUP_IDS', 'sg');
  if ((size ?? multiAz ?? snapshot) !== undefined)
    throw new SettingError(
      'STOCKLOCK_SUBNET_IDS',
      'is set, so the stack has no database for --size, --multi-az or --snapshot',
    );
  return { maxConnections: maxConnections ?? before?.maxConnections };
}

function chooseForOwn(env: Env, flags: Flags, before?: Choices): Choices {
  if (env.STOCKLOCK_SECURITY_GROUP_IDS?.trim() || flags.maxConnections)
    throw new SettingError('STOCKLOCK_SUBNET_IDS', 'is required to use your own databases; see docs/aws.md');
  if (env.STOCKLOCK_STORE?.trim() === 'redis')
    throw new SettingError(
      'STOCKLOCK_STORE',
      "must be mysql, because the stack's ElastiCache keeps nothing on disk",
    );
  if (flags.snapshot && flags.snapshot === before?.own?.snapshot)
    throw new SettingError(
      '--snapshot',
      'has been restored already. Leave it out to keep the database, or restore a copy of it under another name',
    );
  const own = ownDatabases(env, flags, before?.own);
  return { own, maxConnections: SIZES[own.size].maxConnections };
}

function requireIds(env: Env, name: string, prefix: string): void {
  const example = `like ${prefix}-0a1b,${prefix}-2c3d`;
  const list = v.pipe(
    v.string(),
    v.regex(new RegExp(`^${prefix}-\\w+(,${prefix}-\\w+)*$`), `must be a list ${example}`),
  );
  if (!readSetting(env, name, list)) throw new SettingError(name, `is required, ${example}; see docs/aws.md`);
}
