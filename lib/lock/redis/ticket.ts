import { nowMs } from '../../clock.ts';
import { connected, hashTag, type RedisClient, refusalOf, type ScriptArgument } from '../../db/redis.ts';
import type { Departure, Offered, Parcel, Served, Standing, Ticket, TicketRequest } from '../backend.ts';
import type { Inbox } from './inbox.ts';
import * as scripts from './scripts.ts';

export const KEY_PREFIX = 'stocklock:lock:';

export function keysOf(key: string): string[] {
  const lock = KEY_PREFIX + hashTag(key);
  return [lock, `${lock}:queue`];
}

export interface Link {
  redis: RedisClient;
  inbox: Inbox;
  disconnections: number;
}

export class RedisTicket implements Ticket {
  readonly #link: Link;
  readonly #id: string;
  readonly #request: TicketRequest;
  readonly #keys: string[];
  readonly #disconnectionsBefore: number;
  /** At least how far the server's clock is behind ours. */
  #serverLagMs = Number.NEGATIVE_INFINITY;
  #news?: { text?: string };
  #onNews?: () => void;

  constructor(link: Link, id: string, request: TicketRequest) {
    this.#link = link;
    this.#id = id;
    this.#request = request;
    this.#keys = keysOf(request.key);
    this.#disconnectionsBefore = link.disconnections;
    link.inbox.recipients.set(id, (text) => {
      this.#news = { text: text ?? this.#news?.text };
      this.#onNews?.();
    });
  }

  connect(): Promise<void> | undefined {
    return connected(this.#link.redis);
  }

  join(leaseMs: number): Promise<Standing> {
    const { keepMs, maxQueue, isUrgent, job } = this.#request;
    return this.#enter(leaseMs, [keepMs, maxQueue, isUrgent ? 1 : 0, job?.payload ?? '']).catch(
      (cause: unknown) => (refusalOf(cause) ? { state: 'refused', cause } : Promise.reject(cause)),
    );
  }

  async check(leaseMs: number): Promise<Standing> {
    // Nobody awaits the last wake-up any more, so news from now on is kept for the next.
    const wasWaiting = this.#onNews !== undefined;
    this.#onNews = undefined;
    const standing = await this.#enter(leaseMs, []);
    // A turn that no message announced means that the subscription may have died silently.
    const wasUnannounced = wasWaiting && !this.#news && this.#link.inbox.isListening;
    if (wasUnannounced && standing.state !== 'waiting') this.#link.inbox.close();
    return standing;
  }

  wake(): Promise<Offered | Served | undefined> {
    this.#link.inbox.listen();
    return new Promise((resolve) => {
      this.#onNews = () => {
        this.#onNews = undefined;
        resolve(this.#readNews());
      };
      if (this.#news) this.#onNews();
    });
  }

  async renew(leaseMs: number): Promise<boolean> {
    return Number(await scripts.renew.run(this.#link.redis, this.#keys, [this.#id, leaseMs])) === 1;
  }

  async leave(results: Parcel[]): Promise<Departure> {
    const reply = await scripts.leave.run(this.#link.redis, this.#keys, [this.#id, ...results.flat()]);
    return reply[0] === 'served' ? { state: 'served', result: reply[1] } : { state: reply[0] };
  }

  close(): void {
    this.#link.inbox.recipients.delete(this.#id);
  }

  reconnected(): boolean {
    return this.#link.disconnections !== this.#disconnectionsBefore;
  }

  async #enter(leaseMs: number, joinArguments: ScriptArgument[]): Promise<Standing> {
    const { job, holder } = this.#request;
    const args = [
      this.#id,
      leaseMs,
      job?.group ?? scripts.NO_GROUP,
      JSON.stringify(holder),
      ...joinArguments,
    ];
    const sentAtMs = nowMs();
    const reply = await scripts.enter.run(this.#link.redis, this.#keys, args);
    switch (reply[0]) {
      case 'waiting':
        this.#serverLagMs = sentAtMs - Number(reply[2]) - 1;
        return { state: 'waiting', checkInMs: Number(reply[1]) };
      case 'granted': {
        const jobs: Parcel[] = [];
        for (let index = 2; index < reply.length; index += 2)
          jobs.push(reply.slice(index, index + 2) as Parcel);
        return { state: 'granted', fence: Number(reply[1]), jobs };
      }
      case 'served':
        return { state: 'served', result: reply[1] };
      default:
        return { state: reply[0] };
    }
  }

  #readNews(): Offered | Served | undefined {
    const text = this.#news?.text;
    this.#news = undefined;
    if (text === undefined) return undefined;
    if (text.startsWith('served ')) return { state: 'served', result: text.slice('served '.length) };
    const [, fence, expiresAtMs] = text.split(' ');
    return { state: 'offered', fence: Number(fence), claimByMs: Number(expiresAtMs) + this.#serverLagMs };
  }
}
