import { setTimeout as sleep } from 'node:timers/promises';
import type { Pool } from 'mysql2';
import { Session } from '../../db/session.ts';

const SPARE_SESSIONS = 8;
/** How often a waiter checks when it has no session to block on. */
const CROWDED_CHECK_MS = 100;
const IDLE_CLOSE_MS = 30_000;

/** A backend's connections: one that everybody shares and that never blocks, and a few spares that may. */
export class Sessions {
  readonly shared: Session;
  readonly #all: Session[];
  readonly #spares: Session[];
  readonly #waits = new Map<string, Promise<unknown>>();
  #users = 0;
  #idleTimer?: NodeJS.Timeout;

  constructor(pool: Pool) {
    this.shared = new Session(pool);
    this.#spares = Array.from({ length: SPARE_SESSIONS }, () => new Session(pool));
    this.#all = [this.shared, ...this.#spares];
  }

  /** A spare if it is wanted and there is one, and otherwise the shared session. It must be given back. */
  borrow(wantsSpare: boolean): Session {
    this.#users++;
    const spare = this.#spares.findLast(({ isOpen }) => isOpen) ?? this.#spares.at(-1);
    if (!wantsSpare || !spare) return this.shared;
    this.#spares.splice(this.#spares.indexOf(spare), 1);
    return spare;
  }

  giveBack(session: Session): void {
    if (session !== this.shared) this.#spares.push(session);
    if (--this.#users > 0) return;
    this.#idleTimer ??= setTimeout(() => this.#users > 0 || this.close(), IDLE_CLOSE_MS).unref();
    this.#idleTimer.refresh();
  }

  /** `session` once it is open, or any that is when the server gives no more connections. */
  open(session: Session): Promise<Session> {
    return session.open().then(
      () => session,
      (error: unknown) => this.#all.find(({ isOpen }) => isOpen) ?? Promise.reject(error),
    );
  }

  /** Resolves when the request `id` lets go of its user lock, or after a second, the least that MySQL can wait. */
  waitFor(id: string): Promise<unknown> {
    const pause = (): Promise<void> => sleep(CROWDED_CHECK_MS, undefined, { ref: false });
    if (this.#waits.has(id) || this.#spares.length === 0) return this.#waits.get(id) ?? pause();
    const session = this.borrow(true);
    const wait = session
      .send({ key: id, sql: () => `SELECT IF(GET_LOCK('${id}', 1), RELEASE_LOCK('${id}'), 0)` })
      .catch(pause)
      .finally(() => {
        this.#waits.delete(id);
        this.giveBack(session);
      });
    this.#waits.set(id, wait);
    return wait;
  }

  close(): void {
    clearTimeout(this.#idleTimer);
    this.#idleTimer = undefined;
    for (const session of this.#all) session.close();
  }
}
