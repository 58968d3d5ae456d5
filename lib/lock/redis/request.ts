import { msUntil, nowMs } from '../../clock.ts';
import {
  connected,
  hasSentEverything,
  type RedisClient,
  refusalOf,
  type ScriptArgument,
  sendNow,
} from '../../db/redis.ts';
import type { Granted, LockRequest, Release, RequestOptions, Served, Status } from '../backend.ts';
import { parseStatus } from '../replies.ts';
import { IDLE_TTL_MS, keysOf } from './script.ts';
import type { Subscriber } from './subscriber.ts';

/** What a backend's requests share. */
export interface Server {
  redis: RedisClient;
  subscriber: Subscriber;
  disconnections: number;
  /** Runs one of the script's calls on a key, and returns the lines of its reply. */
  call(key: string, args: ScriptArgument[]): Promise<string[]>;
}

/** How often a waiter checks while there is no subscription. It must be well inside the claim window. */
const POLL_MS = 100;

export class RedisRequest implements LockRequest {
  readonly id: string;
  readonly #server: Server;
  readonly #options: RequestOptions;
  readonly #group: string;
  /** Set when the join is sent. */
  #disconnectionsBefore?: number;
  #hasLeft = false;
  /** At least how far the server's clock is behind ours. */
  #serverLagMs = Number.NEGATIVE_INFINITY;
  #claimByMs?: number;
  #news?: string[];
  #onNews?: () => void;

  constructor(server: Server, id: string, options: RequestOptions) {
    this.id = id;
    this.#server = server;
    this.#options = options;
    this.#group = options.job?.group ?? '-';
    server.subscriber.listeners.set(id, (news) => {
      this.#news = news ?? this.#news ?? [];
      this.#onNews?.();
    });
  }

  async enter(leaseMs: number): Promise<Status> {
    if (this.#disconnectionsBefore === undefined) return this.#join(leaseMs);
    const { subscriber } = this.#server;
    this.#claimByMs = undefined;
    // Nobody awaits the last wake-up any more, so news from now on is kept for the next.
    const wasWaiting = this.#onNews !== undefined;
    this.#onNews = undefined;
    const status = await this.#ask('check', leaseMs);
    // A turn that no message announced means that the subscription may have died silently.
    const wasAnnounced = !wasWaiting || this.#news || !['granted', 'served'].includes(status.state);
    if (!wasAnnounced && subscriber.isListening) subscriber.close();
    return status;
  }

  async wait(): Promise<Granted | Served | undefined> {
    this.#server.subscriber.listen();
    if (!this.#news) {
      await new Promise<void>((resolve) => {
        this.#onNews = resolve;
      });
    }
    const [claimByMs, ...lines] = this.#news ?? [];
    this.#news = this.#onNews = undefined;
    if (lines.length === 0) return undefined;
    this.#claimByMs = Number(claimByMs) + this.#serverLagMs;
    return { ...parseStatus(lines), claimByMs: this.#claimByMs } as Granted;
  }

  async renew(leaseMs: number, fromId = this.id): Promise<boolean> {
    const offeredMs = this.#claimByMs && msUntil(this.#claimByMs);
    this.#claimByMs = undefined;
    if (offeredMs && leaseMs < IDLE_TTL_MS) {
      // A claim is on the path of every hand-off, so it is a plain command.
      const addedMs = Math.max(0, leaseMs - offeredMs) + 1.5;
      const args = [keysOf(this.#options.key)[0], 'XX', 'INCR', addedMs, this.id];
      return (await sendNow(this.#server.redis, 'zadd', args)) !== null;
    }
    if (fromId !== this.id) await connected(this.#server.redis);
    this.#disconnectionsBefore ??= this.#server.disconnections;
    const [reply] = await this.#call('renew', leaseMs, fromId, JSON.stringify(this.#options.holder));
    return reply === 'renewed';
  }

  async leave({ results = [], note, keepMs = 0, onSent }: Release = {}): Promise<Status> {
    this.#hasLeft = true;
    if (this.#disconnectionsBefore === undefined) return { state: 'withdrawn' };
    const reply = this.#call('leave', keepMs, note ? `${this.#group} ${note}` : '', ...results.flat());
    if (hasSentEverything(this.#server.redis) && !this.wasInterrupted()) onSent?.();
    return parseStatus(await reply);
  }

  close(): void {
    this.#server.subscriber.listeners.delete(this.id);
  }

  wasInterrupted(): boolean {
    return this.#server.disconnections > (this.#disconnectionsBefore ?? Number.POSITIVE_INFINITY);
  }

  async #join(leaseMs: number): Promise<Status> {
    const { keepMs, permits, maxQueue, isUrgent, holder, job } = this.#options;
    // Jobs that are offered to a dead process may have run, which only idempotent ones can bear.
    const takesOffer = !job || job.idempotent;
    try {
      await connected(this.#server.redis);
      if (this.#hasLeft) return { state: 'withdrawn' };
      this.#disconnectionsBefore = this.#server.disconnections;
      return await this.#ask(
        'join',
        leaseMs,
        keepMs,
        permits,
        +takesOffer,
        maxQueue,
        +!!isUrgent,
        JSON.stringify(holder),
        job?.payload ?? '',
      );
    } catch (cause) {
      if (this.#disconnectionsBefore === undefined || refusalOf(cause)) return { state: 'refused', cause };
      throw cause;
    }
  }

  async #ask(call: 'join' | 'check', leaseMs: number, ...more: ScriptArgument[]): Promise<Status> {
    const sentAtMs = nowMs();
    const lines = await this.#call(call, leaseMs, this.#group, ...more);
    const status = parseStatus(lines);
    if (status.state !== 'waiting') return status;
    this.#serverLagMs = sentAtMs - Number(lines[2]) - 1;
    return this.#server.subscriber.isListening
      ? status
      : { ...status, checkInMs: Math.min(status.checkInMs, POLL_MS) };
  }

  #call(call: string, ...args: ScriptArgument[]): Promise<string[]> {
    return this.#server.call(this.#options.key, [call, this.id, ...args]);
  }
}
