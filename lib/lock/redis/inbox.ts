import { randomBytes } from 'node:crypto';
import type { Redis } from 'ioredis';
import { within } from '../../clock.ts';
import { primaries, REPLY_TIMEOUT_MS, type RedisClient } from '../../db/redis.ts';
import { WAKE_CHANNEL_PREFIX } from './scripts.ts';

/** Called with a ticket's news, or with none when some may have been missed. */
type Recipient = (news?: string) => void;

/** A backend's one subscription, through which all of its tickets are woken. */
export class Inbox {
  readonly client = randomBytes(9).toString('base64url');
  readonly recipients = new Map<string, Recipient>();
  isListening = false;
  readonly #redis: RedisClient;
  #subscriber?: Redis;

  constructor(redis: RedisClient) {
    this.#redis = redis;
  }

  /** Subscribes in the background. If that fails, waiters get by on their periodic checks and try again. */
  listen(): void {
    if (this.#subscriber) return;
    // A cluster forwards every message to every node, so any one will do.
    const nodes = primaries(this.#redis);
    const subscriber = nodes[Math.floor(Math.random() * nodes.length)]?.duplicate({
      lazyConnect: false,
      enableOfflineQueue: true,
      enableReadyCheck: false,
      retryStrategy: () => null,
      sentinelRetryStrategy: () => null,
    });
    if (!subscriber) return;
    this.#subscriber = subscriber;
    const drop = (): void => {
      if (this.#subscriber === subscriber) this.close();
    };
    subscriber
      .on('error', drop)
      .on('end', drop)
      .on('connect', () => subscriber.stream.unref())
      .on('message', (_, message) => {
        const space = message.indexOf(' ');
        this.recipients.get(message.slice(0, space))?.(message.slice(space + 1));
      });
    within(REPLY_TIMEOUT_MS, subscriber.subscribe(WAKE_CHANNEL_PREFIX + this.client)).then(() => {
      if (this.#subscriber !== subscriber) return;
      this.isListening = true;
      this.#alertAll();
    }, drop);
  }

  close(): void {
    const wasListening = this.isListening;
    this.#subscriber?.disconnect();
    this.#subscriber = undefined;
    this.isListening = false;
    if (wasListening) this.#alertAll();
  }

  #alertAll(): void {
    for (const recipient of this.recipients.values()) recipient();
  }
}
