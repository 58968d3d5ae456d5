import type { Pool } from 'mysql2';
import { within } from '../clock.ts';
import {
  borrow,
  type Connection,
  discard,
  ER_LOCK_DEADLOCK,
  errorNumber,
  isMissingSchema,
  query,
} from './mysql.ts';

const OPEN_TIMEOUT_MS = 3000;

/**
 * A MySQL connection that keeps its state between statements, such as a `GET_LOCK`. It opens on first use
 * and again after any failure, and does not keep an idle process alive.
 */
export class Session {
  /** How many connections it has lost or dropped. */
  closures = 0;
  readonly #pool: Pool;
  readonly #setUp: string[];
  #connection?: Connection;
  #opening?: Promise<Connection>;

  constructor(pool: Pool, setUp: string[] = []) {
    this.#pool = pool;
    this.#setUp = setUp;
  }

  get isOpen(): boolean {
    return this.#connection !== undefined;
  }

  /** A slow handshake goes on after its caller gives up, because MySQL blocks an address that drops too many. */
  open(): Promise<Connection> {
    this.#opening ??= this.#connect().finally(() => {
      this.#opening = undefined;
    });
    return within(OPEN_TIMEOUT_MS, this.#opening);
  }

  /** A failed statement closes the connection, so that no transaction or late reply is left on it. */
  async query<Result>(sql: string, limitMs?: number): Promise<Result> {
    const connection = this.#connection ?? (await this.open());
    try {
      return await query<Result>(connection, sql, limitMs);
    } catch (error) {
      // These leave nothing behind, and a reconnect would put a known outcome in doubt.
      if (errorNumber(error) !== ER_LOCK_DEADLOCK && !isMissingSchema(error)) this.#drop(connection);
      throw error;
    }
  }

  close(): void {
    if (this.#connection) this.#drop(this.#connection);
  }

  async #connect(): Promise<Connection> {
    const connection = await borrow(this.#pool);
    connection.on('error', () => this.#drop(connection)).on('end', () => this.#drop(connection));
    connection.stream.unref();
    try {
      for (const sql of this.#setUp) await query(connection, sql);
    } catch (error) {
      discard(connection);
      throw error;
    }
    this.#connection = connection;
    return connection;
  }

  #drop(connection: Connection): void {
    if (this.#connection !== connection) return;
    this.#connection = undefined;
    this.closures++;
    discard(connection);
  }
}
