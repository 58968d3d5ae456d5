import { hash } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { routes } from '../../lib/http/routes.ts';
import type { Call, Send } from '../client.ts';
import { type Attempt, isAnswer, isInDoubt, OPENING_STOCK, type Operation } from './history.ts';
import type { Random } from './random.ts';

const MAX_ATTEMPTS = 400;
const RETRY_PAUSE_MS = 100;

type Intent = Pick<Operation, 'kind' | 'lines' | 'customer' | 'orderId'>;

/** One client. It acts only on its own orders, one request at a time, so its history fixes their state. */
export class Shopper {
  readonly history: Operation[] = [];
  readonly #inventory: string;
  readonly #name: string;
  readonly #random: Random;
  readonly #instances: Send[];

  constructor(inventory: string, name: string, random: Random, instances: Send[]) {
    this.#inventory = inventory;
    this.#name = name;
    this.#random = random;
    this.#instances = instances;
  }

  async visit(): Promise<void> {
    const random = this.#random;
    if (random.oneIn(8)) {
      await this.#perform({ kind: 'restock', lines: [{ sku: 'scarce', quantity: random.between(1, 3) }] });
      return;
    }
    const skus = new Set([
      random.pick(Object.keys(OPENING_STOCK)),
      random.pick(['plenty', 'plenty', 'scarce']),
    ]);
    const lines = [...skus].map((sku) => ({ sku, quantity: random.between(1, 2) }));
    const customer = skus.has('limited')
      ? `customer ${Math.floor(this.history.length / 10)}.${random.between(1, 8)}`
      : undefined;
    const { orderId } = await this.#perform({ kind: random.pick(['order', 'hold']), lines, customer });
    for (let steps = orderId ? random.between(0, 3) : 0; steps > 0; steps--) {
      const kind = random.pick(['confirm', 'confirm', 'cancel', 'return'] as const);
      await this.#perform({
        kind,
        orderId,
        lines: kind === 'return' ? [{ ...random.pick(lines), quantity: 1 }] : [],
      });
    }
  }

  async #perform(intent: Intent): Promise<Operation> {
    const operation: Operation = {
      ...intent,
      inventory: this.#inventory,
      key: `${this.#name}.${this.history.length}`,
      attempts: [],
    };
    this.history.push(operation);
    const call = {
      ...this.#toCall(operation),
      query: { inventory: this.#inventory },
      idempotencyKey: operation.key,
    };
    const { attempts } = operation;
    while (attempts.length < MAX_ATTEMPTS) {
      const attempt = await this.#attempt(call, operation);
      attempts.push(attempt);
      // Some repeat a request that was answered. Some believe a 503 and walk away.
      if (isAnswer(attempt) && !this.#random.oneIn(20)) break;
      if (attempt.status === 503 && !attempts.some(isInDoubt) && this.#random.oneIn(2)) break;
      if (!isAnswer(attempt)) await sleep(RETRY_PAUSE_MS);
    }
    return operation;
  }

  async #attempt(call: Call, operation: Operation): Promise<Attempt> {
    const response = await this.#random
      .pick(this.#instances)(call)
      .catch(() => undefined);
    if (!response) return { status: 0 };
    const { code, id } = JSON.parse(response.body);
    operation.orderId ??= id;
    const replayed = 'idempotent-replayed' in response.headers;
    return { status: response.statusCode, code, replayed, digest: hash('md5', response.body, 'base64') };
  }

  #toCall({ kind, lines, customer, orderId = '', key }: Operation): Call {
    const params = { id: orderId };
    switch (kind) {
      case 'order':
        return { route: routes.deductStock, body: { lines, customer } };
      case 'hold':
        return { route: routes.holdStock, body: { lines, customer, ttlSeconds: this.#random.between(1, 2) } };
      case 'confirm':
        return { route: routes.confirmOrder, params };
      case 'cancel':
        return { route: routes.cancelOrder, params };
      case 'return':
        return { route: routes.returnLines, params, body: { lines } };
      case 'restock':
        return {
          route: routes.adjustItem,
          params: { sku: 'scarce' },
          body: { delta: lines[0]?.quantity, reason: key },
        };
    }
  }
}
