import PQueue from 'p-queue';
import { nowMs } from '../../clock.ts';
import { errorNumber, isMissingSchema, type MysqlPool, Session } from '../../db/mysql.ts';
import { isFailure, StockFailure } from '../store.ts';

const MAX_CONNECTIONS = 10;
const MAX_QUEUE_MS = 3000;
const SET_UP = ['SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ', 'SET autocommit = 1'];
/** The server is read-only, in one of its three ways. */
const READ_ONLY_ERRORS = [1290, 1792, 1836];

/** The store's connections. The one used last is lent first, so an instance opens only as many as it needs at once. */
export class Sessions {
  readonly #all: Session[];
  readonly #idle: Session[];
  readonly #borrowers = new PQueue({ concurrency: MAX_CONNECTIONS });

  constructor(pool: MysqlPool) {
    this.#all = Array.from({ length: MAX_CONNECTIONS }, () => new Session(pool, SET_UP));
    this.#idle = [...this.#all];
  }

  async ready(): Promise<void> {
    if (this.#all.some((session) => session.isOpen)) return;
    await (this.#idle.at(-1) ?? this.#all[0])?.open().catch(unavailable);
  }

  use<Result>(work: (session: Session) => Promise<Result>): Promise<Result> {
    const queuedAtMs = nowMs();
    return this.#borrowers.add(async () => {
      if (nowMs() - queuedAtMs > MAX_QUEUE_MS) throw new StockFailure('busy', 'No MySQL connection was free');
      const session = this.#idle.pop() as Session;
      try {
        return await work(session);
      } finally {
        this.#idle.push(session);
      }
    });
  }

  close(): void {
    for (const session of this.#all) session.close();
  }
}

/** For work that is safe to repeat: a connection that died while idle gets one fresh replacement. */
export async function repeatable<Result>(session: Session, work: () => Promise<Result>): Promise<Result> {
  const mayBeStale = session.isOpen;
  return work()
    .catch((error: unknown) => (mayBeStale && !isBug(error) ? work() : Promise.reject(error)))
    .catch(unavailable);
}

/** Runs a commit, and tells the failures that certainly wrote nothing from those that may have. */
export async function committing<Result>(session: Session, sql: string): Promise<Result> {
  await session.open().catch(unavailable);
  return session.query<Result>(sql).catch((error: unknown) => {
    const wasRefused =
      isBug(error) || isMissingSchema(error) || READ_ONLY_ERRORS.includes(errorNumber(error) ?? 0);
    if (wasRefused) unavailable(error);
    throw new StockFailure('outcome-unknown', error);
  });
}

/** After a failover, old connections still reach the demoted server, whose data is stale. */
export function leaveReadOnlyServer(session: Session): never {
  session.close();
  throw new Error('The MySQL server is read-only');
}

/** The SQL states for bad data and bad syntax. */
const isBug = (error: unknown): boolean =>
  /^2[123]/.test(Reflect.get(Object(error), 'sqlState') ?? '') || errorNumber(error) === 1064;

function unavailable(error: unknown): never {
  if (isFailure(error) || isBug(error)) throw error;
  const cause = isMissingSchema(error)
    ? new Error('The schema is behind; run the migrations', { cause: error })
    : error;
  throw new StockFailure('unavailable', cause);
}
