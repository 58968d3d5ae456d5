import { msUntil, nowMs } from '../../clock.ts';
import { connected, hasSentEverything, refusalOf, type ScriptArgument, sendNow } from '../../db/redis.ts';
import type { Granted, LockRequest, Offer, Release, RequestOptions, Served, Status } from '../backend.ts';
import { parseStatus } from '../replies.ts';
import type { Client } from './client.ts';
import { IDLE_TTL_MS, keysOf } from './keys.ts';
import type { CallName } from './script.ts';

/** How often a waiter checks while there is no subscription. It must be well inside the claim window. */
const POLL_MS = 100;

export class RedisRequest implements LockRequest {
  readonly id: string;
  readonly #client: Client;
  readonly #options: RequestOptions;
  readonly #keys: ReturnType<typeof keysOf>;
  /** The client's count of disconnections at this request's first call. */
  #disconnectionsBefore?: number;
  /** At least how far the server's clock is behind ours. */
  #serverLagMs = Number.NEGATIVE_INFINITY;
  /** The lines of a wake-up that `wait` has not returned yet: the id, the end of an offer, and a status. */
  #news?: string[];
  #onNews?: () => void;

  constructor(client: Client, options: RequestOptions) {
    this.id = client.nextId();
    this.#client = client;
    this.#options = options;
    this.#keys = keysOf(options.key);
    client.listeners.set(this.id, (lines) => {
      this.#news = lines ?? this.#news ?? [];
      this.#onNews?.();
    });
  }

  connect(): Promise<void> | undefined {
    return connected(this.#client.redis);
  }

  async enter(leaseMs: number): Promise<Status> {
    const sentAtMs = nowMs();
    const isJoining = this.#disconnectionsBefore === undefined;
    const wasWaiting = this.#onNews !== undefined;
    // Nobody awaits the last wake-up any more, so news from now on is kept for the next.
    this.#onNews = undefined;
    let lines: string[];
    try {
      lines = await (isJoining ? this.#join(leaseMs) : this.#call('check', leaseMs));
    } catch (cause) {
      if (isJoining && refusalOf(cause)) return { state: 'unavailable', cause };
      throw cause;
    }
    const status = parseStatus(lines);
    const { isListening } = this.#client;
    if (status.state === 'waiting') {
      const serverNowMs = Number(lines[2]);
      this.#serverLagMs = sentAtMs - serverNowMs - 1;
      return isListening ? status : { ...status, checkInMs: Math.min(status.checkInMs, POLL_MS) };
    }
    // A turn that no message announced means that the subscription may have died silently.
    const isTurn = status.state === 'granted' || status.state === 'served';
    if (isTurn && wasWaiting && !this.#news && isListening) this.#client.unsubscribe();
    return status;
  }

  async wait(): Promise<Offer | Served | undefined> {
    this.#client.subscribe();
    if (!this.#news) await new Promise<void>((resolve) => (this.#onNews = resolve));
    const [, offerEnd, ...lines] = this.#news ?? [];
    this.#news = this.#onNews = undefined;
    if (lines.length === 0) return undefined;
    const status = parseStatus(lines) as Granted | Served;
    if (status.state === 'served') return status;
    const claimByMs = Number(offerEnd) + this.#serverLagMs;
    const claim = (leaseMs: number): Promise<boolean> => this.#claim(Number(offerEnd), claimByMs, leaseMs);
    return { state: 'offered', granted: status, claimByMs, claim };
  }

  async renew(leaseMs: number, fromId = this.id): Promise<boolean> {
    const [reply] = await this.#call('renew', leaseMs, fromId, this.#recordTail());
    return reply === 'renewed';
  }

  leave({ results = [], note, keepLeaseMs = 0, onSent }: Release = {}): Promise<Status> {
    const groupAndNote = note ? `${this.#options.job?.group} ${note}` : '';
    const reply = this.#call('leave', keepLeaseMs, groupAndNote, ...results.flat());
    if (onSent && hasSentEverything(this.#client.redis) && !this.wasInterrupted()) onSent();
    return reply.then(parseStatus);
  }

  close(): void {
    this.#client.listeners.delete(this.id);
  }

  wasInterrupted(): boolean {
    return this.#client.disconnections > (this.#disconnectionsBefore ?? Number.POSITIVE_INFINITY);
  }

  #join(leaseMs: number): Promise<string[]> {
    const { maxQueue, isUrgent, abandonAfterMs, job } = this.#options;
    const recordTail = this.#recordTail(job?.payload);
    return this.#call('join', leaseMs, maxQueue, isUrgent ? 1 : 0, abandonAfterMs, recordTail);
  }

  /** A claim is part of every hand-off, so it is a plain ZADD unless the keys need a longer life. */
  async #claim(offerEnd: number, claimByMs: number, leaseMs: number): Promise<boolean> {
    if (leaseMs >= IDLE_TTL_MS) return this.renew(leaseMs);
    const { redis } = this.#client;
    const [holders] = this.#keys;
    // It must differ from the offer's end, since moving that is the claim.
    const leaseEnd = offerEnd + Math.max(0, leaseMs - msUntil(claimByMs)) + 1;
    if (Number(await sendNow(redis, 'zadd', [holders, 'XX', 'CH', leaseEnd, this.id])) === 1) return true;
    // Either the offer is gone, or the driver has sent the claim twice.
    return (await sendNow(redis, 'zscore', [holders, this.id])) !== null;
  }

  /** Its record from the group on, as keys.ts describes it. */
  #recordTail(payload = ''): string {
    const { holder, permits, job } = this.#options;
    // An offer brings other callers' jobs. If this process is dead they may have run, which only idempotent ones bear.
    const takesOffer = !job || job.idempotent ? 1 : 0;
    return `${job?.group ?? '-'} ${permits} ${takesOffer} ${JSON.stringify(holder)}\n${payload}`;
  }

  #call(name: CallName, ...args: ScriptArgument[]): Promise<string[]> {
    this.#disconnectionsBefore ??= this.#client.disconnections;
    return this.#client.call(name, this.#keys, [this.id, ...args]);
  }
}
