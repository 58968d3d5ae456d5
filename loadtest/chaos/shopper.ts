import { hash } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import * as commands from '../../lib/stock/commands/index.ts';
import type { Call, Send } from '../client.ts';
import type { Random } from '../random.ts';
import { type Attempt, CATALOGUE, EITHER, isAnswer, isInDoubt, isRead, type Operation } from './history.ts';

const MAX_ATTEMPTS = 400;
const RETRY_PAUSE_MS = 100;
const LATE_PAYMENT_MS = 1100;
const ABANDONED_AT_ONCE = 150;

type Intent = Pick<Operation, 'kind' | 'lines' | 'customer' | 'orderId'>;

/** One client, who is by turns a buyer, a reader and an operator. Its commands on an order race each other. */
export class Shopper {
  readonly history: Operation[] = [];
  readonly #inventory: string;
  readonly #name: string;
  readonly #random: Random;
  readonly #instances: Send[];
  readonly #isPatient: boolean;

  constructor(
    inventory: string,
    name: string,
    random: Random,
    instances: Send[],
    { isPatient = false } = {},
  ) {
    this.#isPatient = isPatient;
    this.#inventory = inventory;
    this.#name = name;
    this.#random = random;
    this.#instances = instances;
  }

  visit(): Promise<unknown> {
    const random = this.#random;
    const on = (sku: string, kind: Operation['kind'], quantity = 0): Promise<Operation> =>
      this.perform({ kind, lines: [{ sku, quantity }] });
    if (random.oneIn(8)) return on('scarce', 'restock', random.between(1, 3));
    if (random.oneIn(20)) return on('counted', 'count', random.between(0, 12));
    if (random.oneIn(20)) return on('kit', random.pick(['read availability', 'read orders']));
    if (random.oneIn(40)) return on('seasonal', random.pick(['pause', 'resume', 'resume']));
    if (random.oneIn(5)) return on(random.pick(['scarce', 'plenty', random.pick(CATALOGUE)]), 'read item');
    if (!random.oneIn(1000)) return this.#checkOut();
    return Promise.all(
      Array.from({ length: ABANDONED_AT_ONCE }, () => this.perform({ kind: 'hold', ...this.#cart() })),
    );
  }

  async perform(intent: Intent): Promise<Operation> {
    const key = `${this.#name}.${this.history.length}`;
    const operation: Operation = { ...intent, inventory: this.#inventory, key, attempts: [] };
    this.history.push(operation);
    const { query, ...rest } = this.#toCall(operation);
    const call = { ...rest, query: { ...query, inventory: this.#inventory }, idempotencyKey: key };
    const { attempts } = operation;
    while (attempts.length < MAX_ATTEMPTS) {
      const attempt = await this.#attempt(call, operation);
      attempts.push(attempt);
      // Some repeat a write that was answered. Some believe a 503 and walk away.
      if (isAnswer(attempt) && (isRead(operation) || !this.#random.oneIn(20))) break;
      const mayLeave = attempt.status === 503 && !this.#isPatient && !attempts.some(isInDoubt);
      if (mayLeave && this.#random.oneIn(2)) break;
      if (!isAnswer(attempt)) await sleep(RETRY_PAUSE_MS);
    }
    return operation;
  }

  #cart(): Pick<Operation, 'lines' | 'customer'> {
    const random = this.#random;
    const skus = new Set([
      random.pick(['scarce', 'limited', 'seasonal', 'plenty', 'kit', EITHER]),
      random.pick(['plenty', 'plenty', 'scarce']),
    ]);
    const large = random.oneIn(60) ? CATALOGUE.slice(0, random.between(1, 100 - skus.size)) : [];
    const lines = [...skus, ...large].map((sku) => ({ sku, quantity: random.between(1, 2) }));
    const customer = `customer ${Math.floor(this.history.length / 10)}.${random.between(1, 8)}`;
    if (large.length > 0) return { lines, customer: customer.padEnd(255, '-') };
    return { lines, customer: skus.has('limited') || skus.has('kit') ? customer : undefined };
  }

  async #checkOut(): Promise<void> {
    const random = this.#random;
    const placed = await this.perform({ kind: random.pick(['order', 'hold']), ...this.#cart() });
    const { orderId, customer } = placed;
    let { lines } = placed;
    // Changes of lines do not race each other, or no client could know which came last.
    if (orderId && customer && placed.kind === 'hold' && random.oneIn(2)) {
      const [amended] = await Promise.all([
        this.perform({ kind: 'amend', orderId, lines: this.#cart().lines }),
        this.perform({ kind: random.pick(['extend', 'confirm', 'cancel']), orderId, lines: [] }),
      ]);
      if (amended.seen) lines = amended.lines;
    }
    if (orderId && placed.kind === 'hold' && random.oneIn(10)) await sleep(LATE_PAYMENT_MS);
    const step = (): Promise<Operation> => {
      const kind = random.pick([
        'confirm',
        'confirm',
        'reacquire',
        'extend',
        'write-off',
        'cancel',
        'refund',
        'return',
        'return',
        'return',
        'read order',
      ] as const);
      return this.perform({
        kind,
        orderId,
        lines: kind === 'return' || kind === 'write-off' ? [{ ...random.pick(lines), quantity: 1 }] : [],
      });
    };
    for (let rounds = orderId ? random.between(0, 2) : 0; rounds > 0; rounds--) {
      await Promise.all(Array.from({ length: random.between(1, 3) }, step));
    }
  }

  async #attempt(call: Call, operation: Operation): Promise<Attempt> {
    const response = await this.#random
      .pick(this.#instances)(call)
      .catch(() => undefined);
    if (!response) return { status: 0 };
    const { code, id, status, lines, version, available, shortfall, held, sold } = JSON.parse(response.body);
    operation.orderId ??= id;
    if (!code) operation.seen = id ? status : { version, available: available - shortfall, held, sold };
    if (!code && operation.lines[0]?.sku === EITHER) operation.lines[0].sku = lines[0].sku;
    const replayed = 'idempotent-replayed' in response.headers;
    return { status: response.statusCode, code, replayed, digest: hash('md5', response.body, 'base64') };
  }

  #toCall({ kind, lines, customer, orderId = '', key }: Operation): Call {
    const params = { id: orderId, sku: lines[0]?.sku ?? '' };
    const cart = lines.map(({ sku, quantity }) =>
      sku === EITHER ? { anyOf: sku.split(' or '), quantity } : { sku, quantity },
    );
    const ttlSeconds = this.#random.between(1, 2);
    switch (kind) {
      case 'order':
        return { route: commands.deduct, body: { lines: cart, customer } };
      case 'hold':
        return { route: commands.hold, body: { lines: cart, customer, reference: key, ttlSeconds } };
      case 'amend':
        return { route: commands.amend, params, body: { lines: cart } };
      case 'extend':
        return { route: commands.amend, params, body: { ttlSeconds } };
      case 'reacquire':
        return { route: commands.confirm, params, body: { ifExpired: 'reacquire' } };
      case 'write-off':
        return { route: commands.returnLines, params, body: { lines, restock: false } };
      case 'count':
        return { route: commands.countItem, params, body: { onHand: lines[0]?.quantity, reason: key } };
      case 'read availability':
        return { route: commands.availability, query: { sku: params.sku } };
      case 'read orders':
        return { route: commands.findOrders, query: { status: 'held', limit: '5' } };
      case 'confirm':
      case 'cancel':
        return { route: commands[kind], params };
      case 'refund':
        return { route: commands.cancel, params, body: { from: 'confirmed' } };
      case 'return':
        return { route: commands.returnLines, params, body: { lines } };
      case 'restock':
        return { route: commands.adjustItem, params, body: { delta: lines[0]?.quantity, reason: key } };
      case 'pause':
      case 'resume':
        return { route: commands.configureItem, params, body: { paused: kind === 'pause' } };
      case 'read item':
        return { route: commands.getItem, params };
      case 'read order':
        return { route: commands.getOrder, params };
    }
  }
}
