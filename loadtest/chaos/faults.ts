import { setTimeout as sleep } from 'node:timers/promises';
import { Redis } from 'ioredis';
import { nowMs } from '../../lib/clock.ts';
import type { LocalServer } from '../../lib/local/servers.ts';
import { KEY_PREFIX } from '../../lib/lock/redis/keys.ts';
import { reap } from '../../lib/stock/reap.ts';
import { DEFAULT_INVENTORY } from '../../lib/stock/text.ts';
import type { Instance } from '../lab.ts';
import type { NetworkLink } from '../proxy.ts';
import type { Random } from '../random.ts';
import type { Sale } from './sale.ts';

export interface World {
  sale: Sale;
  store: string;
  /** The ones that this store and lock use. */
  servers: Partial<Record<'mysql' | 'redis', LocalServer>>;
  /** From each instance to each database. */
  links: NetworkLink[];
}

/** Does its damage, and repairs it before it resolves. */
type Fault = (world: World, random: Random) => Promise<unknown>;

/** Half of the stalls outlast the lease, and half end while it is still running. */
const stall = (random: Random): Promise<void> =>
  sleep(random.oneIn(2) ? random.between(20, 400) : random.between(1500, 2200));

async function holderOf({ sale }: World): Promise<Instance | undefined> {
  const { stock, lockBackends } = sale.service;
  const key = await stock.lockKey(DEFAULT_INVENTORY).catch(() => '');
  const locks = await Promise.all(lockBackends.map((backend) => backend.list([key]).catch(() => [])));
  return sale.instances.find(({ daemon }) => locks.flat().some(({ holder }) => holder?.pid === daemon.pid));
}

/** Stops instances in turn until one is caught holding the lock. */
export async function freezeHolder(world: World): Promise<Instance | undefined> {
  const { instances } = world.sale;
  for (const instance of [...instances, ...instances, ...instances]) {
    instance.daemon.signal('SIGSTOP');
    await sleep(10);
    if ((await holderOf(world)) === instance) return instance;
    instance.daemon.signal('SIGCONT');
  }
  return undefined;
}

async function frozenVictim(world: World, random: Random, prefersHolder: boolean): Promise<Instance> {
  const anyone = random.pick(world.sale.instances);
  const victim = (prefersHolder && (await freezeHolder(world))) || anyone;
  victim.daemon.signal('SIGSTOP');
  return victim;
}

async function restart({ daemon }: Instance | LocalServer): Promise<void> {
  await daemon.stop('SIGKILL');
  await daemon.start();
}

const pause =
  (prefersHolder: boolean): Fault =>
  async (world, random) => {
    const { daemon } = await frozenVictim(world, random, prefersHolder);
    await stall(random);
    daemon.signal('SIGCONT');
  };

const kill =
  (prefersHolder: boolean): Fault =>
  async (world, random) =>
    restart(await frozenVictim(world, random, prefersHolder));

const cut: Fault = async ({ links }, random) => random.pick(links).cut();

const delay: Fault = async ({ links }, random) => {
  const link = random.pick(links);
  link.delayMs = random.between(5, 200);
  await sleep(random.between(100, 600));
  link.delayMs = 0;
};

const silence: Fault = async ({ links }, random) => {
  const link = random.pick(links);
  link.silence(random.pick(['all', 'replies']));
  await stall(random);
  link.silence('none');
};

/** Requests still arrive, so commits go through and their replies never do. */
const dropReplies: Fault = async ({ links }, random) => {
  const link = random.pick(links);
  link.silence('replies');
  await sleep(random.between(20, 200));
  link.cut();
};

const flushLocks: Fault = async ({ servers, store }) => {
  const redis = new Redis((servers.redis as LocalServer).url).on('error', () => {});
  // When stock lives in the same Redis, only the lock's keys go.
  const deleteLocks = "for _, key in ipairs(redis.call('KEYS', ARGV[1])) do redis.call('DEL', key) end";
  await (store === 'redis' ? redis.eval(deleteLocks, 0, `${KEY_PREFIX}*`) : redis.flushall());
  await redis.script('FLUSH');
  redis.disconnect();
};

const overlapReapers: Fault = ({ sale: { service } }) =>
  Promise.all([1, 2, 3].map(() => reap(service.stock, service.lockBackends, nowMs() + 200)));

interface Kind {
  name: string;
  weight: number;
  needs?: keyof World['servers'];
  inject: Fault;
}

/** Each target has a schedule of its own, so faults of different targets overlap. */
export const FAULTS: Record<string, Kind[]> = {
  instances: [
    { name: 'holder paused', weight: 4, inject: pause(true) },
    { name: 'holder killed', weight: 2, inject: kill(true) },
    { name: 'instance paused', weight: 2, inject: pause(false) },
    { name: 'instance killed', weight: 1, inject: kill(false) },
  ],
  network: [
    { name: 'connections cut', weight: 3, inject: cut },
    { name: 'connections delayed', weight: 2, inject: delay },
    { name: 'connections silenced', weight: 2, inject: silence },
    { name: 'replies dropped', weight: 3, inject: dropReplies },
  ],
  databases: [
    {
      name: 'MySQL killed',
      weight: 1,
      needs: 'mysql',
      inject: ({ servers }) => restart(servers.mysql as LocalServer),
    },
    {
      name: 'Redis killed',
      weight: 1,
      needs: 'redis',
      inject: ({ servers }) => restart(servers.redis as LocalServer),
    },
    { name: 'Redis locks and scripts flushed', weight: 3, needs: 'redis', inject: flushLocks },
    { name: 'reapers overlapped', weight: 4, inject: overlapReapers },
  ],
};
