import { setTimeout as sleep } from 'node:timers/promises';
import type { Service } from '../../lib/service/service.ts';
import type { Env } from '../../lib/service/settings.ts';
import { Reader } from '../../lib/stock/reads.ts';
import { stockUp } from '../books.ts';
import { httpClient } from '../client.ts';
import { drive } from '../driver.ts';
import type { Instance, Lab } from '../lab.ts';
import { type Books, violations } from './checker.ts';
import { LIMIT, OPENING_STOCK, type Operation } from './history.ts';
import { Random } from './random.ts';
import { Shopper } from './shopper.ts';

export interface SaleOptions {
  seed: string;
  shoppers: number;
  /** How the stock is set up and read back. */
  env: Env;
  /** One for each instance. */
  instanceEnvs: Env[];
  inventories: string[];
  contender?: string;
}

export interface Sale {
  service: Service;
  instances: Instance[];
  operations(): number;
  /** Resolves when every inventory has made a sale that was asked for after this call. */
  nextSuccess(): Promise<void>;
  /** Lets every shopper finish, and checks the whole history against the store. */
  finish(): Promise<{ history: Operation[]; violations: string[] }>;
}

/** Short, so that a paused instance does not hold every shopper for its whole pause. */
const CLIENT_TIMEOUT_MS = 4000;
const MAX_STALL_MS = 60_000;
const PAGE = 10_000;

/** Starts a mixed sale on separate instances. It runs until `finish`. */
export async function startSale(lab: Lab, options: SaleOptions): Promise<Sale> {
  const { seed, inventories, instanceEnvs, contender } = options;
  const service = await lab.service(options.env);
  const rows = Object.entries(OPENING_STOCK).map(([sku, available]) => ({
    sku,
    available,
    limitPerCustomer: sku === 'limited' ? LIMIT : null,
  }));
  for (const inventory of inventories) await stockUp(service, inventory, rows);
  const instances = await Promise.all(
    instanceEnvs.map((env) => lab.serve({ ...env, STOCKLOCK_LOG_LEVEL: 'warn' }, contender)),
  );

  const lastSoldAtMs = new Map<string | undefined, number>();
  const targets = instances.map(({ port }) => {
    const { send, close } = httpClient(port, CLIENT_TIMEOUT_MS);
    lab.onClose(close);
    return async (...[call]: Parameters<typeof send>): ReturnType<typeof send> => {
      const askedAtMs = performance.now();
      const response = await send(call);
      const inventory = call.query?.inventory;
      if (response.statusCode === 201)
        lastSoldAtMs.set(inventory, Math.max(askedAtMs, lastSoldAtMs.get(inventory) ?? 0));
      return response;
    };
  });
  const shoppers = Array.from({ length: options.shoppers }, (_, index) => {
    const inventory = inventories[index % inventories.length] as string;
    return new Shopper(inventory, `shopper-${index}`, new Random(`${seed} ${index}`), targets);
  });
  const closing = new AbortController();
  lab.onClose(() => closing.abort());
  const running = drive({
    clients: shoppers.map((shopper) => () => shopper.visit()),
    signal: closing.signal,
  });

  return {
    service,
    instances,
    operations: () => shoppers.reduce((total, { history }) => total + history.length, 0),
    async nextSuccess() {
      const sinceMs = performance.now();
      while (inventories.some((inventory) => (lastSoldAtMs.get(inventory) ?? 0) < sinceMs)) {
        if (performance.now() - sinceMs > MAX_STALL_MS) throw new Error('Sales did not resume');
        await sleep(5);
      }
    },
    async finish() {
      closing.abort();
      await running;
      const history = shoppers.flatMap((shopper) => shopper.history);
      const found: string[] = [];
      for (const inventory of inventories) {
        const own = history.filter((operation) => operation.inventory === inventory);
        for (const violation of violations(own, await closedBooks(service, inventory))) found.push(violation);
      }
      return { history, violations: found };
    },
  };
}

async function closedBooks(service: Service, inventory: string): Promise<Books> {
  const reader = new Reader(service, inventory);
  const books: Books = { items: [], orders: [], ledger: [] };
  // Holds last two seconds. One that never ends is the checker's to report.
  for (let look = 0; look < 30 && (look === 0 || books.items.some(({ held }) => held > 0)); look++) {
    await sleep(200);
    books.items = (await reader.items('', 100)).entries;
  }
  for await (const orders of service.store.orders(inventory)) books.orders.push(...orders);
  for (const { sku, version } of books.items) {
    for (let from = 1; from <= version; from += PAGE) {
      books.ledger.push(...(await service.store.ledger(inventory, [{ sku, from, to: from + PAGE - 1 }])));
    }
  }
  return books;
}
