import { randomBytes } from 'node:crypto';
import type { Redis } from 'ioredis';
import { nowMs, within } from '../../clock.ts';
import { primaries, REPLY_TIMEOUT_MS, type RedisClient } from '../../db/redis.ts';
import { CHANNEL_PREFIX } from './script.ts';

const RETRY_MS = 1000;
const NO_CHANNELS = `The Redis user may not use the channels ${CHANNEL_PREFIX}*, so waiters have to poll`;

/** A backend's one subscription, through which all of its waiters are woken. */
export class Subscriber {
  readonly client = randomBytes(9).toString('base64url');
  /** By request id. Each is called with the lines of its news, or with none when some may have been missed. */
  readonly listeners = new Map<string, (news?: string[]) => void>();
  isListening = false;
  readonly #redis: RedisClient;
  #connection?: Redis;
  #deniedAtMs = 0;

  constructor(redis: RedisClient) {
    this.#redis = redis;
  }

  /** Subscribes in the background. If that fails, waiters get by on their checks and try again. */
  listen(): void {
    if (this.#connection || nowMs() < this.#deniedAtMs + RETRY_MS) return;
    // A cluster forwards every message to every node, so any one will do.
    const nodes = primaries(this.#redis);
    const connection = nodes[Math.floor(Math.random() * nodes.length)]?.duplicate({
      lazyConnect: false,
      enableOfflineQueue: true,
      enableReadyCheck: false,
      retryStrategy: () => null,
      sentinelRetryStrategy: () => null,
    });
    if (!connection) return;
    this.#connection = connection;
    const drop = (error?: Error): void => {
      if (this.#connection === connection) this.close();
      if (!error?.message.startsWith('NOPERM')) return;
      if (!this.#deniedAtMs) process.emitWarning(NO_CHANNELS, 'StocklockWarning');
      this.#deniedAtMs = nowMs();
    };
    connection
      .on('error', drop)
      .on('end', drop)
      .on('connect', () => connection.stream.unref())
      .on('message', (_, message) => {
        const [id = '', ...news] = message.split('\n');
        this.listeners.get(id)?.(news);
      });
    within(REPLY_TIMEOUT_MS, connection.subscribe(CHANNEL_PREFIX + this.client)).then(() => {
      if (this.#connection === connection) this.#setListening(true);
    }, drop);
  }

  close(): void {
    this.#connection?.disconnect();
    this.#connection = undefined;
    if (this.isListening) this.#setListening(false);
  }

  #setListening(isListening: boolean): void {
    this.isListening = isListening;
    for (const listener of this.listeners.values()) listener();
  }
}
