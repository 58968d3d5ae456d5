import { msUntil, nowMs } from '../../clock.ts';
import { connected, hasSentEverything, refusalOf, type ScriptArgument, sendNow } from '../../db/redis.ts';
import type { Granted, LockRequest, RequestOptions, Status } from '../backend.ts';
import { parseStatus } from '../replies.ts';
import type { Client } from './client.ts';
import { IDLE_TTL_MS, keysOf } from './script.ts';

/** How often a waiter checks while there is no subscription. It must be well inside the claim window. */
const POLL_MS = 100;

export function redisRequest(client: Client, options: RequestOptions): LockRequest {
  const { holder, permits, job } = options;
  const id = client.nextId();
  const keys = keysOf(options.key);
  const group = job?.group ?? '-';
  // Jobs that are offered to a dead process may have run, which only idempotent ones can bear.
  const terms = `${group} ${permits} ${Number(!job || job.idempotent)} ${JSON.stringify(holder)}\n`;
  let disconnectionsBefore: number | undefined;
  /** At least how far the server's clock is behind ours. */
  let serverLagMs = Number.NEGATIVE_INFINITY;
  /** When the offer that `wait` returned ends, by the server's clock. */
  let offerEndsAtMs = 0;
  let news: string[] | undefined;
  let onNews: (() => void) | undefined;

  client.listeners.set(id, (lines) => {
    news = lines ?? news ?? [];
    onNews?.();
  });

  function call(name: string, ...args: ScriptArgument[]): Promise<string[]> {
    disconnectionsBefore ??= client.disconnections;
    offerEndsAtMs = 0;
    return client.call(keys, [name, id, ...args]);
  }

  function join(leaseMs: number): Promise<string[]> {
    const { maxQueue, isUrgent = false, keepMs } = options;
    return call('join', leaseMs, maxQueue, Number(isUrgent), keepMs, terms + (job?.payload ?? ''));
  }

  /** A claim is on the path of every hand-off, so it is a plain command. */
  function claim(leaseMs: number): Promise<number> {
    const oddMs = Math.max(0, leaseMs - msUntil(offerEndsAtMs + serverLagMs) + 1) | 1;
    const args = [keys[0], 'XX', 'CH', offerEndsAtMs + oddMs, id];
    offerEndsAtMs = 0;
    return sendNow(client.redis, 'zadd', args);
  }

  const wasInterrupted = (): boolean =>
    client.disconnections > (disconnectionsBefore ?? client.disconnections);

  return {
    id,
    wasInterrupted,
    connect: () => connected(client.redis),
    close: () => client.listeners.delete(id),

    async enter(leaseMs): Promise<Status> {
      const sentAtMs = nowMs();
      const isJoining = disconnectionsBefore === undefined;
      const wasWaiting = !!onNews;
      // Nobody awaits the last wake-up any more, so news from now on is kept for the next.
      onNews = undefined;
      try {
        const lines = await (isJoining ? join(leaseMs) : call('check', leaseMs));
        const status = parseStatus(lines);
        // A turn that no message announced means that the subscription may have died silently.
        const isTurn = status.state === 'granted' || status.state === 'served';
        if (isTurn && wasWaiting && !news && client.isListening) client.unsubscribe();
        if (status.state !== 'waiting') return status;
        serverLagMs = sentAtMs - Number(lines[2]) - 1;
        return client.isListening ? status : { ...status, checkInMs: Math.min(status.checkInMs, POLL_MS) };
      } catch (cause) {
        if (isJoining && refusalOf(cause)) return { state: 'refused', cause };
        throw cause;
      }
    },

    async wait() {
      client.subscribe();
      if (!news) await new Promise<void>((resolve) => (onNews = resolve));
      const lines = news ?? [];
      news = onNews = undefined;
      if (!lines[2]) return undefined;
      offerEndsAtMs = Number(lines[1]);
      return Object.assign(parseStatus(lines.slice(2)) as Granted, {
        claimByMs: offerEndsAtMs + serverLagMs,
      });
    },

    async renew(leaseMs, fromId = id) {
      // A claim that changes nothing may have been sent twice, which the script can tell.
      if (offerEndsAtMs && leaseMs < IDLE_TTL_MS && (await claim(leaseMs))) return true;
      return (await call('renew', leaseMs, fromId, terms))[0] === 'renewed';
    },

    async leave({ results = [], note, keepMs = 0, onSent } = {}) {
      const reply = call('leave', keepMs, note ? `${group} ${note}` : '', ...results.flat());
      if (onSent && hasSentEverything(client.redis) && !wasInterrupted()) onSent();
      return parseStatus(await reply);
    },
  };
}
