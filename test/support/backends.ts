import { Redis } from 'ioredis';
import { createPool } from 'mysql2/promise';
import { mysqlLocks } from '../../lib/lock/mysql/index.ts';
import { redisLocks } from '../../lib/lock/redis/index.ts';

/** A backend on a client of its own, with the driver's default settings, as a user would make it. */
export function backendAt(url, options = {}) {
  if (url.startsWith('mysql')) {
    const pool = createPool({ uri: url, ...options });
    const backend = mysqlLocks(pool);
    return { backend, close: () => Promise.all([backend.close(), pool.end()]) };
  }
  const client = new Redis(url, options).on('error', () => {});
  const backend = redisLocks(client);
  return { backend, close: () => Promise.all([backend.close(), client.disconnect()]) };
}
