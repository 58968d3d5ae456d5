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
  READ_ONLY_ERRORS,
  REPLY_TIMEOUT_MS,
} from './mysql.ts';

export interface Call {
  key: string;
  /** Statements that return one result. Unless it `isAlone`, it runs inside a transaction with others. */
  sql(isAlone: boolean, isRepeat: boolean): string;
  /** How long it may block in the server when it is alone. */
  blocksMs?: number;
}

type Pending = Call & { resolve(rows: unknown[][]): void; reject(error: unknown): void };

const OPEN_TIMEOUT_MS = 3000;
const MAX_BATCH = 250;
const MAX_ATTEMPTS = 6;
const LOCKED_TABLE = [1205, 1223];
const FULL_TABLE = [1021, 1114];
const MISSING_RIGHT = [1142, 1370];
const ROLLED_BACK = [ER_LOCK_DEADLOCK, ...READ_ONLY_ERRORS, ...LOCKED_TABLE, ...FULL_TABLE, ...MISSING_RIGHT];

// READ COMMITTED takes no gap locks, so joining a queue never waits for a holder's transaction. The server
// must give up before we do, or it would keep an abandoned session waiting.
const SET_UP = `SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED;
  SET autocommit = 1, lock_wait_timeout = 1, innodb_lock_wait_timeout = 2, net_write_timeout = 2,
    group_concat_max_len = 16000000`;

export const wasRolledBack = (error: unknown): boolean =>
  ROLLED_BACK.includes(errorNumber(error)) || isMissingSchema(error);

/** An idle connection may have died, or may lead to a server that a failover has demoted. */
const suggestsStaleConnection = (error: unknown): boolean =>
  !wasRolledBack(error) || READ_ONLY_ERRORS.includes(errorNumber(error));

/**
 * One connection, which opens on first use and again after a failure, and keeps no idle process alive. Calls
 * that arrive while it is busy go next as one transaction, so that a burst costs few round trips and syncs.
 */
export class Session {
  /** How many times it has failed without knowing what became of its calls. */
  interruptions = 0;
  readonly #pool: Pool;
  readonly #pending: Pending[] = [];
  #isSending = false;
  #connection?: Connection;
  #opening?: Promise<Connection>;

  constructor(pool: Pool) {
    this.#pool = pool;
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

  send<Row = [string]>(call: Call): Promise<Row[]> {
    return new Promise((resolve, reject) => {
      this.#pending.push({ ...call, resolve, reject } as Pending);
      if (!this.#isSending) void this.#sendAll();
    });
  }

  close(connection = this.#connection): void {
    this.#forget(connection);
    if (connection) discard(connection);
  }

  #forget(connection?: Connection): void {
    if (this.#connection === connection) this.#connection = undefined;
  }

  async #sendAll(): Promise<void> {
    this.#isSending = true;
    while (this.#pending.length > 0) {
      // In the order of their keys, so that two batches do not deadlock. The sort keeps each key's own order.
      const batch = this.#pending
        .splice(0, MAX_BATCH)
        .sort((a, b) => Number(a.key > b.key) - Number(a.key < b.key));
      await this.#sendBatch(batch).then(
        (results) => batch.map(({ resolve }, index) => resolve(results[index] ?? [])),
        (error: unknown) => batch.map(({ reject }) => reject(error)),
      );
    }
    this.#isSending = false;
  }

  async #sendBatch(batch: Call[]): Promise<unknown[][][]> {
    const isAlone = batch.length === 1;
    for (let attempt = 1; ; attempt++) {
      const mayBeStale = attempt === 1 && this.isOpen;
      const connection = this.#connection ?? (await this.open());
      const statements = batch.map((call) => call.sql(isAlone, attempt > 1)).join(';');
      const sql = isAlone ? statements : `START TRANSACTION; ${statements}; COMMIT`;
      try {
        const limitMs = REPLY_TIMEOUT_MS + ((isAlone && batch[0]?.blocksMs) || 0);
        const reply = await query<unknown[]>(connection, sql, limitMs);
        // A CALL answers with its results and then a report that has no rows.
        const results = reply.filter(Array.isArray);
        return results.length === reply.length ? [results] : results;
      } catch (error) {
        // Closing it rolls back, and leaves no user lock or late reply behind.
        this.close(connection);
        if (!wasRolledBack(error)) this.interruptions++;
        if (isMissingSchema(error)) (error as Error).message += '; run migrate() once';
        if (mayBeStale && suggestsStaleConnection(error)) continue;
        if (errorNumber(error) !== ER_LOCK_DEADLOCK || attempt === MAX_ATTEMPTS) throw error;
      }
    }
  }

  async #connect(): Promise<Connection> {
    const connection = await borrow(this.#pool);
    const close = (): void => this.close(connection);
    // Closing it at its end would keep the driver from failing the query that is under way.
    connection.on('error', close).on('end', () => this.#forget(connection));
    connection.stream.unref();
    await query(connection, SET_UP).catch((error: unknown) => {
      close();
      throw error;
    });
    this.#connection = connection;
    return connection;
  }
}
