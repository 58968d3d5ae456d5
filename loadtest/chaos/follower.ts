import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import { LOOPBACK } from '../../lib/cli/ports.ts';
import { createClient, type Item, type Order, type Stock, type StockEvent } from '../../lib/http/client.ts';
import { itemView, orderView } from '../../lib/stock/records.ts';
import { KEYS } from '../client.ts';
import { type Books, withTaken } from './checker.ts';

const CATCH_UP_MS = 60_000;

/** A shop's other system, which knows an inventory only through its feed. */
export class Follower {
  readonly #stock: Stock;
  readonly #stopping = new AbortController();
  #copy = new Copy();

  /** After a failover, the feed may lack an event that no buyer was told of. Then a reader starts afresh. */
  constructor(inventory: string, ports: number[], hasFailovers?: boolean) {
    let turn = 0;
    this.#stock = createClient({
      url: `http://${LOOPBACK}`,
      key: KEYS.STOCKLOCK_READ_KEY,
      inventory,
      attemptTimeoutMs: 4000,
      fetch: (url, init) =>
        fetch(Object.assign(new URL(String(url)), { port: ports[turn++ % ports.length] }), init),
    });
    this.#follow(hasFailovers);
  }

  stop(): void {
    this.#stopping.abort();
  }

  /** Comes after the last change. */
  async violations(books: Books): Promise<string[]> {
    const { cursor } = await this.#stock.events({ after: 'now' });
    const untilMs = performance.now() + CATCH_UP_MS;
    while (this.#copy.cursor !== cursor && this.#copy.problems.length === 0 && performance.now() < untilMs)
      await sleep(50);
    this.stop();
    return [...this.#copy.problems, ...this.#copy.differencesFrom(books)];
  }

  async #follow(hasFailovers?: boolean): Promise<void> {
    const { signal } = this.#stopping;
    try {
      for await (const event of this.#stock.events({ limit: 1000, signal })) this.#copy.apply(event);
    } catch (error) {
      if (signal.aborted) return;
      if (!hasFailovers || Object(error).code !== 'cursor-expired')
        return void this.#copy.problems.push(`the feed failed: ${error}`);
      this.#copy = new Copy();
      return this.#follow(hasFailovers);
    }
  }
}

/** Orders and items, rebuilt from events. Each item's event must agree with the orders' events before it. */
export class Copy {
  readonly problems: string[] = [];
  cursor?: string;
  readonly #orders = new Map<string, { order: Order; changes: number }>();
  readonly #items = new Map<string, Item>();
  readonly #units = { held: new Map<string, number>(), confirmed: new Map<string, number>() };

  apply({ order, item, cursor }: StockEvent): void {
    this.cursor = cursor;
    if (order) {
      const before = this.#orders.get(order.id);
      if (before) this.#count(before.order, -1);
      this.#count(order, 1);
      this.#orders.set(order.id, { order, changes: (before?.changes ?? 0) + 1 });
    }
    if (!item) return;
    const { sku, held, sold, version } = item;
    if (held !== (this.#units.held.get(sku) ?? 0) || sold !== (this.#units.confirmed.get(sku) ?? 0))
      this.problems.push(`event ${cursor} has counts of ${sku} that the orders before it do not explain`);
    if (version <= (this.#items.get(sku)?.version ?? 0))
      this.problems.push(`event ${cursor} is repeated or late`);
    this.#items.set(sku, item);
  }

  *differencesFrom({ items, orders }: Pick<Books, 'items' | 'orders'>): Generator<string> {
    if (orders.length !== this.#orders.size)
      yield `the feed has ${this.#orders.size} of ${orders.length} orders`;
    for (const order of orders) {
      if (!isDeepStrictEqual(this.#orders.get(order.id), { order: orderView(order), changes: order.version }))
        yield `the feed does not have each change to order ${order.id} once`;
    }
    for (const item of items)
      if (!isDeepStrictEqual(this.#items.get(item.sku), itemView(item)))
        yield `the feed is wrong about ${item.sku}`;
  }

  #count({ status, lines }: Order, sign: 1 | -1): void {
    if (status !== 'held' && status !== 'confirmed') return;
    const totals = this.#units[status];
    for (const [sku, units] of withTaken(
      lines.map((line) => [line.sku, line.quantity - (line.returned ?? 0)]),
    ))
      totals.set(sku, (totals.get(sku) ?? 0) + sign * units);
  }
}
