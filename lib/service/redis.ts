import type { EventEmitter } from 'node:events';
import { isIP } from 'node:net';
import { checkServerIdentity, type PeerCertificate } from 'node:tls';
import { Cluster, Redis } from 'ioredis';
import { REPLY_TIMEOUT_MS, type RedisClient } from '../db/redis.ts';
import type { DatabaseUrl } from './settings.ts';

const RECONNECT_MS = 200;

/** It connects when it is first used. */
export function createRedis(url: DatabaseUrl): RedisClient {
  const { scheme, addresses, username, password, path, options } = url;
  const { host } = addresses[0];
  const tls = url.tls && { ...url.tls, servername: scheme === 'rediss' && !isIP(host) ? host : undefined };
  // Some clusters announce their nodes by address, and give each a certificate for the cluster's name.
  const checkNodeIdentity = (name: string, certificate: PeerCertificate): Error | undefined =>
    checkServerIdentity(name, certificate) && checkServerIdentity(isIP(name) ? host : name, certificate);
  const retry = (): number => RECONNECT_MS * (0.5 + Math.random());
  const node = {
    username,
    password,
    tls,
    connectTimeout: REPLY_TIMEOUT_MS,
    disconnectTimeout: 100,
    // Replaces a connection that has gone silent, which TCP would take minutes to notice.
    socketTimeout: REPLY_TIMEOUT_MS * 1.5,
    // The lock's calls are safe to receive twice, and resending them keeps a waiter's place across a reconnect.
    maxRetriesPerRequest: 1,
    // A demoted primary: connect again to find the new one.
    reconnectOnError: (error: Error): boolean => error.message.includes('READONLY'),
  };

  let client: RedisClient;
  if (scheme.endsWith('+cluster')) {
    client = new Cluster(addresses, {
      lazyConnect: true,
      redisOptions: { ...node, tls: tls && { ...tls, checkServerIdentity: checkNodeIdentity } },
      clusterRetryStrategy: retry,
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
