import { setTimeout as sleep } from 'node:timers/promises';
import type { Pool } from 'mysql2';
import PQueue from 'p-queue';
import { ER_LOCK_DEADLOCK, errorNumber, isMissingSchema, REPLY_TIMEOUT_MS } from '../../db/mysql.ts';
import { Session } from '../../db/session.ts';

const SHARED_LANES = 4;
const OWN_LANES = 4;
const LISTENERS = 4;
const DEADLOCK_RETRIES = 5;
/** How often a waiter checks when every listening connection is in use. */
const CROWDED_CHECK_MS = 150;
const IDLE_CLOSE_MS = 30_000;

// READ COMMITTED takes no gap locks, so joining a queue never waits for a holder's transaction.
const LANE_SET_UP = [
  'SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED',
  // The server must give up before we do, or it would keep the session waiting.
  'SET autocommit = 1, lock_wait_timeout = 1, innodb_lock_wait_timeout = 2',
];

interface CallOptions {
  /** A holder's calls overtake those of waiters. */
  isHolder?: boolean;
  /** Stands in for a call that is not safe to repeat. */
  retrySql?: string;
  /** How long the call may wait in the server on purpose. */
  blocksMs?: number;
}

/** A connection that runs its tickets' calls in order and holds their bells. A shared one never blocks on a bell. */
export class Lane {
  readonly session: Session;
  readonly #calls = new PQueue({ concurrency: 1 });

  constructor(pool: Pool) {
    this.session = new Session(pool, LANE_SET_UP);
  }

  run<Result>(sql: string, call: CallOptions = {}): Promise<Result> {
    return this.#calls.add(() => this.#attempt<Result>(sql, call), { priority: call.isHolder ? 1 : 0 });
  }

  async #attempt<Result>(sql: string, { retrySql = sql, blocksMs = 0 }: CallOptions): Promise<Result> {
    for (let attempt = 0; ; attempt++) {
      const mayBeStale = attempt === 0 && this.session.isOpen;
      try {
        return await this.session.query<Result>(attempt === 0 ? sql : retrySql, blocksMs + REPLY_TIMEOUT_MS);
      } catch (error) {
        if (isMissingSchema(error)) {
          throw new Error('The lock tables are missing: run migrate() once', { cause: error });
        }
        const wasDeadlock = errorNumber(error) === ER_LOCK_DEADLOCK && attempt < DEADLOCK_RETRIES;
        if (!wasDeadlock && !mayBeStale) throw error;
      }
    }
  }
}

export interface Loan {
  lane: Lane;
  /** Nobody else uses the lane until it is given back, so its calls may block. */
  isOwn: boolean;
  giveBack(): void;
}

/** A backend's connections: a bounded number, opened when needed and closed when idle. */
export class Connections {
  readonly #sharedLanes: Lane[];
  readonly #ownLanes: Lane[];
  readonly #idleOwnLanes: Lane[];
  readonly #listeners: Session[];
  readonly #idleListeners: Session[];
  readonly #rings = new Map<string, Promise<unknown>>();
  #users = 0;
  #idleTimer?: NodeJS.Timeout;

  constructor(pool: Pool) {
    this.#sharedLanes = Array.from({ length: SHARED_LANES }, () => new Lane(pool));
    this.#ownLanes = Array.from({ length: OWN_LANES }, () => new Lane(pool));
    this.#idleOwnLanes = [...this.#ownLanes];
    this.#listeners = Array.from({ length: LISTENERS }, () => new Session(pool));
    this.#idleListeners = [...this.#listeners];
  }

  /** A key always shares the same lane, which keeps its waiters in their order of arrival. */
  borrow(key: string, { wantsOwn }: { wantsOwn: boolean }): Loan {
    this.#users++;
    const open = this.#idleOwnLanes.findLastIndex(({ session }) => session.isOpen);
    const [own] = wantsOwn ? this.#idleOwnLanes.splice(open, 1) : [];
    return {
      lane: own ?? this.#sharedLaneOf(key),
      isOwn: own !== undefined,
      giveBack: () => this.#giveBack(own),
    };
  }

  /** For when the server gives no more connections. */
  shareOpenLane(): Loan | undefined {
    const lane = [...this.#sharedLanes, ...this.#ownLanes].find(({ session }) => session.isOpen);
    if (!lane) return undefined;
    this.#users++;
    return { lane, isOwn: false, giveBack: () => this.#giveBack() };
  }

  /** Resolves when the bell is let go, or after a second, the least that MySQL 8 can wait. */
  ring(bell: string): Promise<unknown> {
    const pending = this.#rings.get(bell);
    if (pending) return pending;
    const listener = this.#idleListeners.pop();
    if (!listener) return sleep(CROWDED_CHECK_MS, undefined, { ref: false });
    const ring = listener
      .query(`DO IF(GET_LOCK('${bell}', 1), RELEASE_LOCK('${bell}'), 0)`)
      .catch(() => sleep(CROWDED_CHECK_MS, undefined, { ref: false }))
      .finally(() => {
        this.#rings.delete(bell);
        this.#idleListeners.push(listener);
      });
    this.#rings.set(bell, ring);
    return ring;
  }

  close(): void {
    clearTimeout(this.#idleTimer);
    this.#idleTimer = undefined;
    for (const lane of [...this.#sharedLanes, ...this.#ownLanes]) lane.session.close();
    for (const listener of this.#listeners) listener.close();
  }

  #sharedLaneOf(key: string): Lane {
    return this.#sharedLanes[Buffer.from(key).reduce((sum, byte) => sum + byte, 0) % SHARED_LANES] as Lane;
  }

  #giveBack(own?: Lane): void {
    if (own) this.#idleOwnLanes.push(own);
    if (--this.#users > 0) return;
    this.#idleTimer ??= setTimeout(() => this.#users > 0 || this.close(), IDLE_CLOSE_MS).unref();
    this.#idleTimer.refresh();
  }
}
