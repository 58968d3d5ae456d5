import type { Socket } from 'node:net';
import mysql, { type Connection, type Pool } from 'mysql2';
import type { Pool as PromisePool } from 'mysql2/promise';
import { within } from '../clock.ts';

export type MysqlPool = Pool | PromisePool;

/** The server's clock, whatever the session's time zone. */
export const NOW_MICROS = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))";
export const NOW_MS = `(${NOW_MICROS} DIV 1000)`;

/** Text as a hex literal, which means the same under every SQL mode and connection character set. */
export const literal = (text: string | undefined): string =>
  text === undefined ? 'NULL' : `X'${Buffer.from(text).toString('hex')}'`;

export const errorNumber = (error: unknown): number | undefined => {
  const { errno, sqlState } = error as { errno?: number; sqlState?: string };
  return sqlState === undefined ? undefined : errno;
};

export const ER_LOCK_DEADLOCK = 1213;
const ER_NO_SUCH_TABLE = 1146;
const ER_SP_DOES_NOT_EXIST = 1305;

export const isMissingSchema = (error: unknown): boolean =>
  [ER_NO_SUCH_TABLE, ER_SP_DOES_NOT_EXIST].includes(errorNumber(error) ?? 0);

const CONNECT_TIMEOUT_MS = 2000;
export const REPLY_TIMEOUT_MS = 3000;

type OwnConnection = Connection & { stream: Socket };
const ConnectionFromConfig = mysql.Connection as unknown as new (options: {
  config: object;
}) => OwnConnection;

/** Whatever the pool's owner chose for their own queries, ours need these. */
const OWN_SETTINGS = {
  rowsAsArray: true,
  nestTables: undefined,
  typeCast: true,
  queryFormat: undefined,
  namedPlaceholders: false,
  supportBigNumbers: false,
  bigNumberStrings: false,
  trace: false,
};

/**
 * One connection of our own, made with a pool's settings but outside its limit. It opens on first use
 * and again after any failure, and does not keep an idle process alive.
 */
export class Session {
  /** How many connections it has lost or dropped. */
  closures = 0;
  readonly #config: object;
  readonly #setUp: string[];
  #connection?: OwnConnection;
  #opening?: Promise<OwnConnection>;

  constructor(pool: MysqlPool, setUp: string[] = []) {
    const corePool = 'pool' in pool ? pool.pool : pool;
    this.#config = Reflect.get(corePool.config, 'connectionConfig');
    this.#setUp = setUp;
  }

  get isOpen(): boolean {
    return this.#connection !== undefined;
  }

  open(): Promise<OwnConnection> {
    this.#opening ??= this.#connect();
    return this.#opening;
  }

  /** A failed statement closes the connection, so that no transaction or late reply is left on it. */
  async query<Result>(sql: string, timeoutMs: number = REPLY_TIMEOUT_MS): Promise<Result> {
    const connection = this.#connection ?? (await this.open());
    try {
      return await within(timeoutMs, send<Result>(connection, sql));
    } catch (error) {
      // After a deadlock the server has rolled back, and a reconnect would put a known outcome in doubt.
      if (errorNumber(error) !== ER_LOCK_DEADLOCK) this.#drop(connection);
      throw error;
    }
  }

  close(): void {
    if (this.#connection) this.#drop(this.#connection);
  }

  async #connect(): Promise<OwnConnection> {
    const config = Object.assign(
      Object.create(Object.getPrototypeOf(this.#config)),
      this.#config,
      OWN_SETTINGS,
    );
    const connection = new ConnectionFromConfig({ config });
    connection.on('error', () => this.#drop(connection)).on('end', () => this.#drop(connection));
    connection.stream.unref();
    try {
      const handshake = new Promise<void>((resolve, reject) => {
        connection.connect((error) => (error ? reject(error) : resolve()));
      });
      await within(CONNECT_TIMEOUT_MS, handshake);
      for (const sql of this.#setUp) await within(CONNECT_TIMEOUT_MS, send(connection, sql));
    } catch (error) {
      this.#opening = undefined;
      destroy(connection);
      throw error;
    }
    this.#connection = connection;
    return connection;
  }

  #drop(connection: OwnConnection): void {
    if (this.#connection !== connection) return;
    this.#connection = undefined;
    this.#opening = undefined;
    this.closures++;
    destroy(connection);
  }
}

function destroy(connection: OwnConnection): void {
  // The driver only half-closes, which a silent server would never finish.
  connection.destroy();
  connection.stream.destroy();
}

function send<Result>(connection: OwnConnection, sql: string): Promise<Result> {
  return new Promise((resolve, reject) => {
    // The driver never answers a statement whose connection we have destroyed.
    const onClose = (): void => reject(new Error('The MySQL connection closed'));
    connection.stream.once('close', onClose);
    connection.query(sql, (error, result) => {
      connection.stream.off('close', onClose);
      // The statement would carry users' data into logs.
      if (error) reject(Object.assign(error, { sql: undefined }));
      else resolve(result as Result);
    });
  });
}
