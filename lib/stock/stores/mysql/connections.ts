import type { Pool } from 'mysql2';
import PQueue from 'p-queue';
import { nowMs, within } from '../../../clock.ts';
import {
  borrow,
  CONNECT_TIMEOUT_MS,
  type Connection,
  discard,
  errorNumber,
  query,
} from '../../../db/mysql.ts';
import { busy } from '../../errors.ts';
import { failureOf, knownFailure } from '../conditions.ts';

const MAX_CONNECTIONS = 10;
const MAX_READERS = 4;
const MAX_WAIT_MS = 3000;
/** After the server has denied one more connection, no other is asked for this long. */
const MAKE_DO_MS = 2000;

/** The SQL states for bad data and bad syntax, or a stored document that is not JSON. */
export const isBug = (error: unknown): boolean =>
  error instanceof SyntaxError ||
  /^2[123]/.test(Reflect.get(Object(error), 'sqlState') ?? '') ||
  errorNumber(error) === 1064;

/** It broke, fell silent, or reaches a server that a failover has demoted. A new one may do better. */
export function isLostConnection(error: unknown): boolean {
  const failure = knownFailure(error);
  return failure ? failure.condition === 'read-only' : !isBug(error);
}

type Work<Result> = (connection: Connection) => Promise<Result>;

/** Decides who borrows next from the driver's pool. Writers go first, and readers may take only a few. */
export class Connections {
  readonly #pool: Pool;
  readonly #limit: number;
  readonly #borrowers: PQueue;
  readonly #readers: PQueue;
  #borrowed = 0;
  #returns = 0;
  /** When one connection is lost, those that have been idle since before are not trusted either. */
  #losses = 0;
  readonly #lossesAtLastUse = new WeakMap<Connection, number>();
  readonly #autocommits = new WeakMap<Connection, boolean>();

  constructor(pool: Pool) {
    this.#pool = pool;
    this.#limit = Math.min(MAX_CONNECTIONS, pool.config.connectionLimit || MAX_CONNECTIONS);
    this.#borrowers = new PQueue({ concurrency: this.#limit });
    this.#readers = new PQueue({ concurrency: Math.min(MAX_READERS, Math.ceil(this.#limit / 2)) });
  }

  forWriter<Result>(work: Work<Result>): Promise<Result> {
    return this.#lend(work, 1, nowMs() + MAX_WAIT_MS);
  }

  forReader<Result>(work: Work<Result>): Promise<Result> {
    const untilMs = nowMs() + MAX_WAIT_MS;
    return this.#readers.add(() => this.#lend(work, 0, untilMs));
  }

  async #lend<Result>(work: Work<Result>, priority: number, untilMs: number): Promise<Result> {
    const turn = async (): Promise<[Result] | undefined> => {
      if (nowMs() > untilMs) throw busy('No MySQL connection was free');
      const connection = await this.#borrow();
      return connection && [await this.#use(connection, work)];
    };
    for (;;) {
      const done = await this.#borrowers.add(turn, { priority });
      if (done) return done[0];
    }
  }

  /** Returns nothing when it is worth asking again, as when the server denies a new connection but others work. */
  async #borrow(): Promise<Connection | undefined> {
    const returnsBefore = this.#returns;
    const borrowing = borrow(this.#pool);
    try {
      const connection = await within(CONNECT_TIMEOUT_MS, borrowing);
      if ((this.#lossesAtLastUse.get(connection) ?? this.#losses) === this.#losses) return connection;
      discard(connection);
      return undefined;
    } catch (error) {
      // A slow handshake goes on, because MySQL blocks an address that drops too many.
      borrowing.then(
        (late) => late.release(),
        () => {},
      );
      if (this.#borrowed === 0 && this.#returns === returnsBefore) throw failureOf(error);
      this.#borrowers.concurrency = Math.max(1, this.#borrowed);
      setTimeout(() => {
        this.#borrowers.concurrency = this.#limit;
      }, MAKE_DO_MS).unref();
      return undefined;
    }
  }

  /** A failure closes the connection, so that no transaction or late reply is left on it. */
  async #use<Result>(connection: Connection, work: Work<Result>): Promise<Result> {
    this.#borrowed++;
    try {
      const result = await this.#withAutocommit(connection, work);
      this.#lossesAtLastUse.set(connection, this.#losses);
      connection.release();
      this.#returns++;
      return result;
    } catch (error) {
      if (error && isLostConnection(error)) this.#losses++;
      discard(connection);
      throw error;
    } finally {
      this.#borrowed--;
    }
  }

  /** Without it, a read would leave a transaction open. The pool's owner gets the connection back as it was. */
  async #withAutocommit<Result>(connection: Connection, work: Work<Result>): Promise<Result> {
    if (!this.#autocommits.has(connection)) {
      const [[isOn]] = await query<[[number]]>(connection, 'SELECT @@autocommit');
      this.#autocommits.set(connection, isOn === 1);
    }
    if (this.#autocommits.get(connection)) return work(connection);
    await query(connection, 'SET autocommit = 1');
    const result = await work(connection);
    // Not awaited, because its failure must not turn a commit into an error. The driver keeps the order.
    query(connection, 'SET autocommit = 0').catch(() => discard(connection));
    return result;
  }
}
