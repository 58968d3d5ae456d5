import { connect, isIP, type Socket } from 'node:net';
import mysql from 'mysql2';
import { isCurrent, migrate } from '../db/migrations.ts';
import { Session } from '../db/mysql.ts';
import { mysqlLocks } from '../lock/mysql/index.ts';
import { lockSchema } from '../lock/mysql/schema.ts';
import { stockSchema } from '../stock/mysql/schema.ts';
import { leaveReadOnlyServer, repeatable } from '../stock/mysql/sessions.ts';
import { mysqlStore } from '../stock/mysql/store.ts';
import { type Condition, type Database, identityOf } from './database.ts';
import type { DatabaseUrl, Settings } from './settings.ts';

export function openMysql(url: DatabaseUrl, settings: Settings): Database {
  const { host, port = 3306 } = url.addresses[0];
  const pool = mysql.createPool({
    host,
    port,
    user: url.username,
    password: url.password,
    database: url.path,
    // Without TLS, MySQL 8 logs in with a key that it sends. Only on loopback can nobody swap that key.
    allowPublicKeyRetrieval:
      url.options.allowPublicKeyRetrieval === 'true' || ['127.0.0.1', '::1', 'localhost'].includes(host),
    multipleStatements: settings.strategy === 'pessimistic',
    ssl: url.tls && { ...url.tls, rejectUnauthorized: true, verifyIdentity: true },
    stream: url.tls && isIP(host) ? () => socketNamedByAddress(host, port) : undefined,
  });
  const schemas = settings.store === 'mysql' ? [lockSchema, stockSchema] : [lockSchema];
  const locks = mysqlLocks(pool);
  const store = mysqlStore(pool, identityOf(url));
  const healthSession = new Session(pool, ['SET autocommit = 1']);

  async function condition(): Promise<Condition> {
    const [[isReadOnly]] = await healthSession.query<[[number]]>('SELECT @@read_only + 0');
    if (isReadOnly) leaveReadOnlyServer(healthSession);
    for (const schema of schemas) if (!(await isCurrent(healthSession, schema))) return 'schema-behind';
    return 'ok';
  }

  return {
    locks,
    store,
    check: () => repeatable(healthSession, condition),
    async migrate() {
      let applied = 0;
      for (const schema of schemas) applied += await migrate(pool, schema);
      return applied;
    },
    close() {
      for (const part of [locks, store, healthSession]) part.close();
    },
  };
}

/** The driver gives TLS no name for an IP address, and Node would then check the certificate for "localhost". */
const socketNamedByAddress = (host: string, port: number): Socket =>
  Object.assign(connect({ host, port, noDelay: true, keepAlive: true }), { _host: host });
