import type { EventEmitter } from 'node:events';
import { isIP } from 'node:net';
import { Cluster, Redis } from 'ioredis';
import { REPLY_TIMEOUT_MS, type RedisClient } from '../db/redis.ts';
import { tryAcquire } from '../lock/acquire.ts';
import { redisLocks } from '../lock/redis/index.ts';
import { redisStore } from '../stock/redis/store.ts';
import { UnsafeStoreError, wanting } from '../stock/store.ts';
import { DEFAULT_INVENTORY } from '../stock/text.ts';
import { type Database, identityOf } from './database.ts';
import type { DatabaseUrl, Settings } from './settings.ts';

const RECONNECT_MS = 200;

export function openRedis(url: DatabaseUrl, settings: Settings): Database {
  // The lock's calls are safe to receive twice, and resending them keeps a waiter's place across a reconnect.
  const lockClient = createClient(url, { resend: true });
  const locks = redisLocks(lockClient);
  const store = redisStore(
    createClient(url, { resend: false }),
    identityOf(url),
    url.options.persistence === 'provider',
  );
  return {
    locks,
    store,
    async check() {
      try {
        if (settings.store === 'redis') await store.load(DEFAULT_INVENTORY, wanting());
      } catch (error) {
        if (error instanceof UnsafeStoreError) return 'unsafe';
        throw error;
      }
      // A ping would also succeed on a server that is full or read-only.
      if (settings.strategy === 'redis-lock')
        await (await tryAcquire({ backend: locks, key: 'health' }))?.release();
      return 'ok';
    },
    close() {
      locks.close();
      lockClient.disconnect();
      store.close();
    },
  };
}

function createClient(url: DatabaseUrl, { resend }: { resend: boolean }): RedisClient {
  const { scheme, addresses, username, password, path, options } = url;
  const { host } = addresses[0];
  const tls = url.tls && { ...url.tls, servername: scheme === 'rediss' && !isIP(host) ? host : undefined };
  const retry = (): number => RECONNECT_MS * (0.5 + Math.random());
  const node = {
    username,
    password,
    tls,
    connectTimeout: REPLY_TIMEOUT_MS,
    disconnectTimeout: 100,
    // Replaces a connection that has gone silent, which TCP would take minutes to notice.
    socketTimeout: REPLY_TIMEOUT_MS * 1.5,
    maxRetriesPerRequest: resend ? 1 : 0,
    autoResendUnfulfilledCommands: resend,
    // A demoted primary: connect again to find the new one.
    reconnectOnError: (error: Error): boolean => error.message.includes('READONLY'),
  };

  let client: RedisClient;
  if (scheme.endsWith('+cluster')) {
    client = new Cluster(addresses, {
      lazyConnect: true,
      redisOptions: node,
      clusterRetryStrategy: retry,
      slotsRefreshInterval: 1000,
      retryDelayOnFailover: resend ? 100 : 0,
      maxRedirections: 4,
      // Certificates name hosts, not the addresses that they resolve to.
      dnsLookup: (hostname, callback) => callback(null, hostname),
    });
  } else if (scheme.endsWith('+sentinel')) {
    client = new Redis({
      ...node,
      lazyConnect: true,
      retryStrategy: retry,
      name: path,
      sentinels: addresses,
      sentinelPassword: options.sentinelPassword,
      sentinelTLS: tls,
      enableTLSForSentinelMode: Boolean(tls),
      sentinelRetryStrategy: retry,
      sentinelCommandTimeout: 500,
      failoverDetector: true,
    });
  } else {
    client = new Redis({
      ...node,
      ...addresses[0],
      db: Number(path),
      lazyConnect: true,
      retryStrategy: retry,
    });
  }
  // Each failure also reaches the request that it affects, which logs it.
  (client as EventEmitter).on('error', () => {});
  return client;
}
