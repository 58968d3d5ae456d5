import { existsSync } from 'node:fs';
import { mkdir, mkdtemp, readdir, rename, rm, symlink } from 'node:fs/promises';
import { homedir } from 'node:os';
import { delimiter, join } from 'node:path';
import { run } from './process.ts';

export interface Binaries {
  /** `mariadbd` or `mysqld`. */
  mysqlServer: string;
  redisServer: string;
  env: NodeJS.ProcessEnv;
}

const PACKAGES = ['mariadb-server-core', 'mariadb-client-core', 'redis-tools'];
const CACHE = join(process.env.XDG_CACHE_HOME || join(homedir(), '.cache'), 'stocklock');
const UNPACKED = join(CACHE, `servers-${process.arch}`);

/** Finds the servers on PATH, or else unpacks the distribution's packages, which needs no root. */
export async function serverBinaries(): Promise<Binaries> {
  const found = await locate();
  if (found) return found;
  if (existsSync('/usr/bin/apt-get')) await unpackPackages();
  const unpacked = await locate();
  if (unpacked) return unpacked;
  throw new Error(
    'No database servers found. Install MySQL 8 (or MariaDB 10.11) and Redis 7 so that mysqld and ' +
      'redis-server are on PATH, start Docker, or set STOCKLOCK_MYSQL_URL and STOCKLOCK_REDIS_URL.',
  );
}

async function locate(): Promise<Binaries | undefined> {
  const unpackedFolders = [join(UNPACKED, 'usr/sbin'), join(UNPACKED, 'usr/bin')];
  const folders = [...(process.env.PATH ?? '').split(delimiter), ...unpackedFolders];
  const find = (...names: string[]): string | undefined =>
    folders.flatMap((folder) => names.map((name) => join(folder, name))).find(existsSync);
  const mysqlServer = find('mariadbd', 'mysqld');
  const redisServer = find('redis-server');
  if (!mysqlServer || !redisServer) return undefined;
  const libraries = await readdir(UNPACKED, { recursive: true }).catch(() => []);
  const LD_LIBRARY_PATH = libraries
    .filter((path) => path.endsWith('-linux-gnu'))
    .map((path) => join(UNPACKED, path))
    .concat(process.env.LD_LIBRARY_PATH ?? [])
    .join(delimiter);
  return { mysqlServer, redisServer, env: { ...process.env, LD_LIBRARY_PATH } };
}

async function unpackPackages(): Promise<void> {
  console.error(`Unpacking MariaDB and Redis from your distribution's packages into ${UNPACKED}`);
  await mkdir(CACHE, { recursive: true });
  const work = await mkdtemp(join(CACHE, 'download-'));
  const root = join(work, 'root');
  const privateState = [`Dir::State::Lists=${work}/lists`, `Dir::Cache=${work}`, 'Debug::NoLocking=1'];
  const apt = (...args: string[]): Promise<{ stdout: string }> =>
    run('apt-get', [...privateState.flatMap((option) => ['-o', option]), ...args], { cwd: work });
  try {
    await mkdir(join(work, 'lists/partial'), { recursive: true });
    await apt('update');
    const plan = await apt('install', '--simulate', '--no-install-recommends', ...PACKAGES);
    const missing = plan.stdout.match(/(?<=^Inst )\S+/gm) ?? [];
    await apt('download', ...new Set([...PACKAGES, ...missing]));
    for (const file of await readdir(work)) {
      if (file.endsWith('.deb')) await run('dpkg', ['-x', join(work, file), root]);
    }
    // Debian ships one binary that picks its role by the name it is called with.
    await symlink('redis-check-rdb', join(root, 'usr/bin/redis-server'));
    await rename(root, UNPACKED).catch((error: unknown) => {
      if (!existsSync(UNPACKED)) throw error;
    });
  } finally {
    await rm(work, { recursive: true, force: true });
  }
}
