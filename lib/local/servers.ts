import { randomBytes, randomInt } from 'node:crypto';
import { existsSync } from 'node:fs';
import { mkdir, realpath, rename, rm, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import getPort, { portNumbers } from 'get-port';
import { Redis } from 'ioredis';
import { createConnection } from 'mysql2/promise';
import { serverBinaries } from './binaries.ts';
import { Daemon, run } from './process.ts';

export interface LocalServer {
  url: string;
  port: number;
  daemon: Daemon;
}

export interface ServerOptions {
  args?: string[];
  password?: string;
}

const HOST = '127.0.0.1';
const AS_ROOT = process.getuid?.() === 0 ? ['--user=root'] : [];

/** Below the range that systems hand out by themselves, so that it stays free while its server starts or restarts. */
export const freePort = (): Promise<number> =>
  getPort({ host: HOST, port: portNumbers(randomInt(11_000, 32_000), 32_767) });

const newPassword = (): string => randomBytes(16).toString('hex');

/** A private MySQL or MariaDB server that keeps its data in `folder` and syncs every commit. */
export async function startMysql(folder: string, options: ServerOptions = {}): Promise<LocalServer> {
  const { args = [], password = newPassword() } = options;
  const { mysqlServer, env } = await serverBinaries();
  const dataFolder = join(folder, 'data');
  const initFile = join(folder, 'init.sql');
  await mkdir(folder, { recursive: true, mode: 0o700 });
  if (!existsSync(dataFolder)) await initializeMysql(mysqlServer, env, dataFolder);
  await writeFile(initFile, setUpSql(password));

  const port = await freePort();
  const url = `mysql://stocklock:${password}@${HOST}:${port}/stocklock`;
  const daemon = new Daemon({
    command: mysqlServer,
    args: [
      '--no-defaults',
      ...AS_ROOT,
      `--basedir=${await installFolder(mysqlServer)}`,
      `--datadir=${dataFolder}`,
      // At start-up a server deletes the temporary tables that it finds, other servers' too.
      `--tmpdir=${folder}`,
      `--init-file=${initFile}`,
      `--bind-address=${HOST}`,
      `--port=${port}`,
      // Relative to the data folder, because a socket's path has at most 107 bytes.
      '--socket=mysql.sock',
      '--loose-mysqlx=OFF',
      '--skip-name-resolve',
      '--log-bin=binlog',
      '--binlog-format=ROW',
      '--sync-binlog=1',
      '--innodb-flush-log-at-trx-commit=1',
      '--innodb-buffer-pool-size=512M',
      '--max-connections=6000',
      ...args,
    ],
    env,
    logFile: join(folder, 'server.log'),
    probe: async () => (await createConnection({ uri: url, allowPublicKeyRetrieval: true })).end(),
  });
  return { url, port, daemon: await daemon.start() };
}

const installFolder = async (server: string): Promise<string> => dirname(dirname(await realpath(server)));

async function initializeMysql(server: string, env: NodeJS.ProcessEnv, dataFolder: string): Promise<void> {
  // Built aside and renamed, so that an interrupted first start leaves nothing half made.
  const partial = `${dataFolder}.partial`;
  await rm(partial, { recursive: true, force: true });
  const base = await installFolder(server);
  const common = [
    '--no-defaults',
    ...AS_ROOT,
    `--basedir=${base}`,
    `--datadir=${partial}`,
    `--tmpdir=${dirname(partial)}`,
  ];
  const mariadbInstaller = join(base, 'bin/mariadb-install-db');
  if (existsSync(mariadbInstaller)) {
    await run(mariadbInstaller, [...common, '--skip-test-db', '--skip-name-resolve'], { env });
  } else {
    await run(server, [...common, '--initialize-insecure'], { env });
  }
  await rename(partial, dataFolder);
}

const setUpSql = (password: string): string => `
SET sql_log_bin = 0;
CREATE DATABASE IF NOT EXISTS stocklock;
CREATE USER IF NOT EXISTS stocklock@'${HOST}';
ALTER USER stocklock@'${HOST}' IDENTIFIED BY '${password}';
GRANT ALL ON *.* TO stocklock@'${HOST}' WITH GRANT OPTION;
`;

/** A private Redis server that keeps its data in `folder` and syncs every write. */
export async function startRedis(folder: string, options: ServerOptions = {}): Promise<LocalServer> {
  const { args = [], password = newPassword() } = options;
  const { redisServer, env } = await serverBinaries();
  await mkdir(folder, { recursive: true, mode: 0o700 });
  const port = await freePort();
  const configFile = join(folder, 'redis.conf');
  await writeFile(configFile, `bind ${HOST}\nport ${port}\nrequirepass ${password}\n${DURABLE_REDIS}`);

  const url = `redis://:${password}@${HOST}:${port}`;
  const daemon = new Daemon({
    command: redisServer,
    args: [configFile, ...args],
    env,
    cwd: folder,
    logFile: join(folder, 'server.log'),
    probe: async () => {
      const redis = new Redis(url, { retryStrategy: () => null }).on('error', () => {});
      await redis.ping().finally(() => redis.disconnect());
    },
  });
  return { url, port, daemon: await daemon.start() };
}

const DURABLE_REDIS = 'appendonly yes\nappendfsync always\nsave ""\n';
