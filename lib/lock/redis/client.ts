import { randomBytes } from 'node:crypto';
import type { Redis } from 'ioredis';
import { nowMs, within } from '../../clock.ts';
import { primaries, REPLY_TIMEOUT_MS, type RedisClient, type ScriptArgument } from '../../db/redis.ts';
import { CHANNEL_PREFIX } from './keys.ts';
import { type CallName, script } from './script.ts';

const RETRY_MS = 1000;
const NO_CHANNELS = `The Redis user may not use the channels ${CHANNEL_PREFIX}*, so waiters have to poll`;

/** A backend's line to Redis: calls go on the user's connection, and wake-ups come on one subscription. */
export class Client {
  readonly redis: RedisClient;
  readonly name = randomBytes(9).toString('base64url');
  /** By request id. Each is called with the lines of its news, or with none when some may have been missed. */
  readonly listeners = new Map<string, (news?: string[]) => void>();
  isListening = false;
  disconnections = 0;
  #subscriber?: Redis;
  #deniedAtMs = 0;
  #lastRequest = 0;

  constructor(redis: RedisClient) {
    this.redis = redis;
  }

  nextId = (): string => `${this.name}:${++this.#lastRequest}`;

  publish = (channel: string, message: string): Promise<number> =>
    within(REPLY_TIMEOUT_MS, this.redis.publish(channel, message));

  /** Runs one of the script's calls, and returns the lines of its reply. */
  async call(name: CallName, keys: string[], args: ScriptArgument[] = []): Promise<string[]> {
    const reply = await script.run(this.redis, keys, [name, ...args]);
    if (typeof reply === 'string') return reply.split('\n');
    const [text, undelivered] = reply;
    await Promise.allSettled(undelivered.map(([channel, message]) => this.publish(channel, message)));
    return text.split('\n');
  }

  /** Works in the background. If it fails, waiters get by on their checks and try again. */
  subscribe(): void {
    if (this.#subscriber || nowMs() < this.#deniedAtMs + RETRY_MS) return;
    // A cluster forwards every message to every node, so any one will do.
    const nodes = primaries(this.redis);
    const subscriber = nodes[Math.floor(Math.random() * nodes.length)]?.duplicate({
      lazyConnect: false,
      enableOfflineQueue: true,
      enableReadyCheck: false,
      retryStrategy: () => null,
      sentinelRetryStrategy: () => null,
    });
    if (!subscriber) return;
    this.#subscriber = subscriber;
    const drop = (error?: Error): void => {
      if (this.#subscriber === subscriber) this.unsubscribe();
      if (!error?.message.startsWith('NOPERM')) return;
      if (!this.#deniedAtMs) process.emitWarning(NO_CHANNELS, 'StocklockWarning');
      this.#deniedAtMs = nowMs();
    };
    subscriber.on('error', drop).on('end', drop);
    subscriber.on('connect', () => subscriber.stream.unref());
    subscriber.on('message', (_, message) => {
      const lines = message.split('\n');
      this.listeners.get(lines[0] as string)?.(lines);
    });
    within(REPLY_TIMEOUT_MS, subscriber.subscribe(CHANNEL_PREFIX + this.name)).then(() => {
      if (this.#subscriber === subscriber) this.#setListening(true);
    }, drop);
  }

  unsubscribe(): void {
    this.#subscriber?.disconnect();
    this.#subscriber = undefined;
    if (this.isListening) this.#setListening(false);
  }

  #setListening(isListening: boolean): void {
    this.isListening = isListening;
    for (const listener of this.listeners.values()) listener();
  }
}
