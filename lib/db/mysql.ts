import type { Socket } from 'node:net';
import type { Pool, PoolConnection, TypeCast } from 'mysql2';
import { within } from '../clock.ts';

/** A pool of either API. Described by shape, so that your version of mysql2 need not be ours. */
export interface Mysql2Pool {
  getConnection(...args: never[]): unknown;
}

export type Connection = PoolConnection & { stream: Socket };

/** The server's clock, whatever the session's time zone. */
export const NOW_MICROS = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))";
export const NOW_MS = `(${NOW_MICROS} DIV 1000)`;

export const ER_LOCK_DEADLOCK = 1213;
export const READ_ONLY_ERRORS = [1015, 1036, 1290, 1792, 1836, 1874];
export const CONNECT_TIMEOUT_MS = 2000;
export const REPLY_TIMEOUT_MS = 3000;

/** Text as a hex literal, which means the same under every SQL mode and connection character set. */
export const literal = (text: string | undefined): string =>
  text === undefined ? 'NULL' : `X'${Buffer.from(text).toString('hex')}'`;

/** The number of an error that the server sent, or else 0. */
export function errorNumber(error: unknown): number {
  const { errno = 0 } = Object(error) as { errno?: number };
  return Math.max(errno, 0);
}

/** An unknown column, table or procedure. */
export const isMissingSchema = (error: unknown): boolean => [1054, 1146, 1305].includes(errorNumber(error));

export function callbackPool(given: Mysql2Pool): Pool {
  const pool = Object(given).pool ?? given;
  if (!pool?.config?.connectionConfig) throw new TypeError('Pass a mysql2 pool, as createPool() returns it');
  return pool;
}

// Flags of the MySQL protocol.
const FOUND_ROWS = 0x2;
const MULTI_STATEMENTS = 0x10000;

/** Another pool with the same driver and settings and no limit, for sessions that the owner must never be lent. */
export function poolLike(given: Mysql2Pool): Pool {
  const pool = callbackPool(given);
  const settings = Reflect.get(pool.config, 'connectionConfig');
  const connectionConfig = Object.assign(Object.create(Object.getPrototypeOf(settings)), settings);
  connectionConfig.clientFlags |= FOUND_ROWS | MULTI_STATEMENTS;
  return Reflect.construct(pool.constructor, [
    { config: { ...pool.config, connectionLimit: 0, connectionConfig } },
  ]);
}

export const borrow = (pool: Pool): Promise<Connection> =>
  new Promise((resolve, reject) => {
    pool.getConnection((error, connection) => (error ? reject(error) : resolve(connection as Connection)));
  });

export function discard(connection: Connection): void {
  connection.destroy();
  // The driver only half-closes, which a silent server would never finish.
  connection.stream.destroy();
}

const NUMBER_TYPES = new Set(['TINY', 'SHORT', 'INT24', 'LONG', 'LONGLONG', 'NEWDECIMAL', 'DOUBLE']);

const typeCast: TypeCast = (field) => {
  const text = field.string('utf8');
  return text !== null && NUMBER_TYPES.has(field.type) ? Number(text) : text;
};

/** The server parses it once for each connection. Its values go as bytes, like a `literal`. */
export interface Prepared {
  sql: string;
  values: Buffer[];
}

/** Rows come as arrays of text and numbers, whatever the pool's owner chose for their own queries. */
export function query<Result>(
  connection: Connection,
  statement: string | Prepared,
  limitMs = REPLY_TIMEOUT_MS,
): Promise<Result> {
  const isText = typeof statement === 'string';
  const options = {
    ...(isText ? { sql: statement } : statement),
    typeCast,
    rowsAsArray: true,
    nestTables: false,
    namedPlaceholders: false,
  };
  const reply = new Promise<Result>((resolve, reject) => {
    connection[isText ? 'query' : 'execute'](options, (error, result) => {
      // The statement would carry users' data into logs.
      if (error) reject(Object.assign(error, { sql: undefined }));
      else resolve(result as Result);
    });
  });
  return within(limitMs, reply);
}
