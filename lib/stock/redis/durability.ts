import { within } from '../../clock.ts';
import { primaries, REPLY_TIMEOUT_MS, type RedisClient } from '../../db/redis.ts';
import { UnsafeStoreError } from '../store.ts';

/** Reads INFO rather than CONFIG, which managed servers forbid. */
export async function assertDurable(redis: RedisClient, providerPersists: boolean): Promise<void> {
  const answers = await Promise.allSettled(
    primaries(redis).map((node) => within(REPLY_TIMEOUT_MS, node.info())),
  );
  for (const answer of answers) {
    // One lost node must not stop the inventories on a cluster's others.
    if (answer.status === 'rejected' && redis.isCluster) continue;
    if (answer.status === 'rejected') throw answer.reason;
    const info = answer.value;
    const field = (name: string): string => info.match(new RegExp(`^${name}:(\\S+)`, 'm'))?.[1] ?? '';
    const policy = field('maxmemory_policy');
    if (policy.startsWith('allkeys')) {
      throw new UnsafeStoreError(
        `this Redis may evict stock (maxmemory-policy ${policy}). Set it to noeviction.`,
      );
    }
    if (field('aof_enabled') !== '1' && !providerPersists) {
      throw new UnsafeStoreError(
        'this Redis keeps no log on disk, so a restart would lose sales. Set appendonly yes.',
      );
    }
  }
}
