import { connect, type Socket } from 'node:net';
import mysql, { type Pool } from 'mysql2';
import { CONNECT_TIMEOUT_MS } from '../db/mysql.ts';
import type { DatabaseUrl } from './settings.ts';

/** Dropping a handshake counts towards `max_connect_errors`, so a server that has accepted gets a long time. */
const HANDSHAKE_TIMEOUT_MS = 120_000;
const KEEP_ALIVE_MS = 10_000;

/** It connects when it is first used. `close` ends every connection at once, also those that the lock opened. */
export function createMysql(url: DatabaseUrl, multipleStatements: boolean): { pool: Pool; close(): void } {
  const { host, port = 3306 } = url.addresses[0];
  const sockets = new Set<Socket>();

  function openSocket(): Socket {
    const socket = connect({
      ...(url.options.socket ? { path: url.options.socket } : { host, port }),
      noDelay: true,
      keepAlive: true,
      keepAliveInitialDelay: KEEP_ALIVE_MS,
    });
    const giveUp = (): unknown =>
      setImmediate(() => socket.connecting && socket.destroy(new Error('connect ETIMEDOUT')));
    setTimeout(giveUp, 2 * CONNECT_TIMEOUT_MS).unref();
    sockets.add(socket.on('close', () => sockets.delete(socket)));
    // The driver gives TLS no name for an IP address, and Node would then check the certificate for "localhost".
    return Object.assign(socket, { _host: host });
  }

  const pool = mysql.createPool({
    host,
    port,
    // MySQL 8 logs in differently over a Unix socket, so the driver must know of it.
    socketPath: url.options.socket,
    user: url.username,
    password: url.password,
    database: url.path,
    // Without TLS, MySQL 8 logs in with a key that it sends. Only on loopback can nobody swap that key.
    allowPublicKeyRetrieval:
      url.options.allowPublicKeyRetrieval === 'true' || ['127.0.0.1', '::1', 'localhost'].includes(host),
    multipleStatements,
    ssl: url.tls && { ...url.tls, rejectUnauthorized: true, verifyIdentity: url.options.ssl === 'true' },
    stream: openSocket,
    connectTimeout: HANDSHAKE_TIMEOUT_MS,
    trace: false,
  });
  return {
    pool,
    close() {
      pool.end(() => {});
      for (const socket of sockets) socket.destroy();
    },
  };
}
