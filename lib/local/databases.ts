import { createHash } from 'node:crypto';
import { existsSync, readFileSync } from 'node:fs';
import { mkdir, rm, writeFile } from 'node:fs/promises';
import { createRequire } from 'node:module';
import { dirname, join, resolve } from 'node:path';
import { run } from './process.ts';
import { startMysql, startRedis } from './servers.ts';

export interface Databases {
  env: { STOCKLOCK_MYSQL_URL: string; STOCKLOCK_REDIS_URL: string };
  stop(): Promise<void>;
}

const FOLDER = resolve('.stocklock');
const RUNNING_FILE = join(FOLDER, 'running.json');

export const hasDatabaseUrl = (env: NodeJS.ProcessEnv): boolean =>
  Boolean(env.STOCKLOCK_MYSQL_URL || env.STOCKLOCK_REDIS_URL);

/** The development databases of the current folder: in Docker where an engine answers, else private. */
export async function startDevelopmentDatabases(): Promise<Databases> {
  if (runningDevelopmentDatabases()) throw new Error(`The databases in ${FOLDER} are already running.`);
  await mkdir(FOLDER, { recursive: true, mode: 0o700 });
  await writeFile(join(FOLDER, '.gitignore'), '*\n');
  // Data that private servers already hold must not seem to vanish on the day that Docker is started.
  const useDocker = !existsSync(join(FOLDER, 'mysql')) && (await dockerAnswers());
  const { env, stop } = useDocker ? await startContainers() : await startPrivateServers(FOLDER);
  await writeFile(RUNNING_FILE, JSON.stringify({ pid: process.pid, env }));
  return { env, stop: () => rm(RUNNING_FILE, { force: true }).then(stop) };
}

/** Lets a command in a second terminal find the databases that `npm start` or `stocklock dev` brought up. */
export function runningDevelopmentDatabases(): Databases['env'] | undefined {
  try {
    const { pid, env } = JSON.parse(readFileSync(RUNNING_FILE, 'utf8'));
    process.kill(pid, 0);
    return pid === process.pid ? undefined : env;
  } catch {
    return undefined;
  }
}

export async function startPrivateServers(folder: string): Promise<Databases> {
  const mysql = await startMysql(join(folder, 'mysql'));
  const redis = await startRedis(join(folder, 'redis'));
  return {
    env: { STOCKLOCK_MYSQL_URL: mysql.url, STOCKLOCK_REDIS_URL: redis.url },
    async stop() {
      await Promise.all([mysql.daemon.stop(), redis.daemon.stop()]);
    },
  };
}

const dockerAnswers = (): Promise<boolean> =>
  run('docker', ['compose', 'ls'], { timeout: 5000 }).then(
    () => true,
    () => false,
  );

async function startContainers(): Promise<Databases> {
  const packageFolder = dirname(createRequire(import.meta.url).resolve('stocklock/package.json'));
  const project = `stocklock-${createHash('sha256').update(FOLDER).digest('hex').slice(0, 8)}`;
  const compose = async (...args: string[]): Promise<string> => {
    const file = join(packageFolder, 'compose.yaml');
    return (
      await run('docker', ['compose', '--file', file, '--project-name', project, ...args])
    ).stdout.trim();
  };
  console.error('Starting MySQL and Redis in Docker');
  await compose('up', '--wait', '--quiet-pull');
  return {
    env: {
      STOCKLOCK_MYSQL_URL: `mysql://stocklock:stocklock@${await compose('port', 'mysql', '3306')}/stocklock`,
      STOCKLOCK_REDIS_URL: `redis://:stocklock@${await compose('port', 'redis', '6379')}`,
    },
    async stop() {
      await compose('stop');
    },
  };
}
