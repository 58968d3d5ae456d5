import { readFileSync } from 'node:fs';
import * as v from 'valibot';
import {
  defaultStrategy,
  isUsed,
  STORES,
  STRATEGIES,
  type StoreName,
  type Strategy,
} from '../stock/strategies.ts';
import { wholeNumber } from '../stock/text.ts';

export type Env = Record<string, string | undefined>;

export interface Address {
  host: string;
  port?: number;
}

export interface DatabaseUrl {
  scheme: string;
  addresses: [Address, ...Address[]];
  username?: string;
  password?: string;
  path: string;
  options: Record<string, string>;
  tls?: { ca?: string };
}

export interface Settings {
  store: StoreName;
  strategy: Strategy;
  /** Each is present only if the store or the strategy uses it. */
  mysql?: DatabaseUrl;
  redis?: DatabaseUrl;
  /** The Redis to look for stock in, when no setting says that the store is MySQL. */
  possibleStore?: DatabaseUrl;
  maxQueue?: number;
  logLevel: string;
}

/** Its message names the setting and never shows the value, which may hold a password. */
export class SettingError extends Error {
  override readonly name = 'SettingError';

  constructor(setting: string, problem: string) {
    super(`${setting}: ${problem}`);
  }
}

export function readSetting<Value>(
  env: Env,
  name: string,
  schema: v.GenericSchema<string, Value>,
): Value | undefined {
  const value = env[name]?.trim();
  if (!value) return undefined;
  if (/\{\{resolve:|^\$\{/.test(value))
    throw new SettingError(name, 'is a secret reference that nothing has resolved');
  const result = v.safeParse(schema, value);
  if (!result.success) throw new SettingError(name, result.issues[0].message);
  return result.output;
}

const oneOf = <const Choice extends string>(choices: readonly Choice[]): v.GenericSchema<string, Choice> =>
  v.picklist(choices, `must be one of ${choices.join(', ')}`);

export const numberSetting = (min: number, max: number): v.GenericSchema<string, number> =>
  v.pipe(v.string(), v.transform(Number), wholeNumber(min, max));

export function readSettings(env: Env): Settings {
  const mysql = readDatabase(env, 'MYSQL');
  const redis = readDatabase(env, 'REDIS');
  const namedStore = readSetting(env, 'STOCKLOCK_STORE', oneOf(STORES));
  if (!mysql && !namedStore) {
    throw new SettingError(
      'STOCKLOCK_MYSQL_URL',
      'is required. To keep stock in Redis instead, set STOCKLOCK_STORE=redis',
    );
  }
  const store = namedStore ?? 'mysql';
  const strategy =
    readSetting(env, 'STOCKLOCK_STRATEGY', oneOf(STRATEGIES)) ?? defaultStrategy(Boolean(redis));
  if (strategy === 'pessimistic' && store === 'redis') {
    throw new SettingError(
      'STOCKLOCK_STRATEGY',
      'pessimistic needs row locks, so STOCKLOCK_STORE must be mysql',
    );
  }
  const ifUsed = (name: StoreName, url?: DatabaseUrl): DatabaseUrl | undefined => {
    if (!isUsed(name, store, strategy)) return undefined;
    if (url) return url;
    const user = store === name ? `STOCKLOCK_STORE=${store}` : `STOCKLOCK_STRATEGY=${strategy}`;
    throw new SettingError(`STOCKLOCK_${name.toUpperCase()}_URL`, `is required by ${user}`);
  };
  return {
    store,
    strategy,
    mysql: ifUsed('mysql', mysql),
    redis: ifUsed('redis', redis),
    possibleStore: namedStore ? undefined : redis,
    maxQueue: readSetting(env, 'STOCKLOCK_MAX_QUEUE', numberSetting(1, 100_000)),
    logLevel: readSetting(env, 'STOCKLOCK_LOG_LEVEL', oneOf(['info', 'warn', 'error', 'silent'])) ?? 'info',
  };
}

const URL_FORMS = {
  MYSQL: {
    pattern: /^mysql: \/[^/]+$/,
    example: 'mysql://user:password@host:3306/database',
    options: {
      ssl: /^(true|false|verify-ca)$/,
      socket: /^\//,
      allowPublicKeyRetrieval: /^(true|false)$/,
      persistence: /^provider$/,
    },
  },
  REDIS: {
    pattern: /^rediss?(: \/?\d*|\+cluster: \/?|\+sentinel: \/[^/]+)$/,
    example:
      'redis[s]://:password@host:6379, redis[s]+cluster://host,host or redis[s]+sentinel://host,host/name',
    options: { sentinelPassword: /./, persistence: /^provider$/ },
  },
};

function readDatabase(env: Env, database: keyof typeof URL_FORMS): DatabaseUrl | undefined {
  const [urlName, caName] = [`STOCKLOCK_${database}_URL`, `STOCKLOCK_${database}_CA`];
  const text = readSetting(env, urlName, v.string());
  if (text === undefined) return undefined;
  const form = URL_FORMS[database];
  const url = parseUrl(text);
  if (
    !url ||
    !form.pattern.test(`${url.scheme}: /${url.path}`) ||
    (url.addresses[1] && !url.scheme.includes('+'))
  ) {
    throw new SettingError(
      urlName,
      `must look like ${form.example}, with special characters percent-encoded`,
    );
  }
  const allowed = new Map(Object.entries(form.options));
  if (Object.entries(url.options).some(([name, value]) => !allowed.get(name)?.test(value))) {
    throw new SettingError(
      urlName,
      `has an unknown option or value; it takes ${[...allowed.keys()].join(', ')}`,
    );
  }
  const ca = readSetting(env, caName, v.string());
  // Any public authority will sign for somebody, so without a name to check, only a private one proves anything.
  if (url.options.ssl === 'verify-ca' && !ca) throw new SettingError(caName, 'is required by ssl=verify-ca');
  if (url.scheme.startsWith('rediss') || (url.options.ssl ?? 'false') !== 'false')
    return { ...url, tls: { ca: ca && readPem(caName, ca) } };
  if (ca) throw new SettingError(caName, `is set, but ${urlName} does not ask for TLS`);
  return url;
}

/** A URL that may list several hosts, which the standard parser refuses. */
function parseUrl(text: string): DatabaseUrl | undefined {
  const [, start, hosts = '', rest] = text.match(/^([\w+]+:\/\/(?:[^/?#]*@)?)([^/?#]+)([^#]*)$/) ?? [];
  try {
    const urls = hosts.split(',').map((host) => new URL(`${start}${host}${rest}`));
    const { protocol, username, password, pathname, searchParams } = urls[0] as URL;
    const toAddress = ({ hostname, port }: URL): Address => ({
      host: hostname.replace(/[[\]]/g, ''),
      port: Number(port) || undefined,
    });
    return {
      scheme: protocol.slice(0, -1),
      addresses: urls.map(toAddress) as DatabaseUrl['addresses'],
      username: decodeURIComponent(username) || undefined,
      password: decodeURIComponent(password) || undefined,
      path: decodeURIComponent(pathname.slice(1)),
      options: Object.fromEntries(searchParams),
    };
  } catch {
    return undefined;
  }
}

function readPem(setting: string, pemOrPath: string): string {
  try {
    return pemOrPath.includes('-----BEGIN') ? pemOrPath : readFileSync(pemOrPath, 'utf8');
  } catch {
    throw new SettingError(setting, 'must be PEM text or the path of a readable PEM file');
  }
}
