import { setTimeout as sleep } from 'node:timers/promises';
import { nowMs } from '../../lib/clock.ts';
import type { Service } from '../../lib/service/service.ts';
import type { Env } from '../../lib/service/settings.ts';
import { audit } from '../../lib/stock/audit.ts';
import { reap } from '../../lib/stock/reap.ts';
import { allOrders } from '../../lib/stock/stores/scans.ts';
import type { StockStore } from '../../lib/stock/stores/store.ts';
import { stockUp } from '../books.ts';
import { httpClient } from '../client.ts';
import { drive } from '../driver.ts';
import type { Instance, Lab } from '../lab.ts';
import { Random } from '../random.ts';
import { type Books, violations } from './checker.ts';
import { Follower } from './follower.ts';
import { LIMIT, OPENING_STOCK, type Operation, TAKES } from './history.ts';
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
  hasFailovers?: boolean;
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
const LONGEST_HOLD_MS = 2000;

/** Starts a mixed sale on separate instances. It runs until `finish`. */
export async function startSale(lab: Lab, options: SaleOptions): Promise<Sale> {
  const { seed, inventories, instanceEnvs, contender } = options;
  const service = await lab.service(options.env);
  const rows = Object.entries(OPENING_STOCK).map(([sku, available]) => ({
    sku,
    available,
    limitPerCustomer: sku === 'limited' ? LIMIT : null,
  }));
  for (const inventory of inventories) {
    await stockUp(service, inventory, rows);
    for (const [sku, takes] of Object.entries(TAKES))
      await service.stock.run(inventory, 'configureItem', { sku, takes });
  }
  const instances = await Promise.all(
    instanceEnvs.map((env) => lab.serve({ ...env, STOCKLOCK_LOG_LEVEL: 'warn' }, contender)),
  );

  const ports = instances.map(({ port }) => port);
  const followers = inventories.map((inventory) => new Follower(inventory, ports, options.hasFailovers));
  for (const follower of followers) lab.onClose(() => follower.stop());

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
      const found = await reapEverything(service);
      const history = shoppers.flatMap((shopper) => shopper.history);
      for (const [position, inventory] of inventories.entries()) {
        const own = history.filter((operation) => operation.inventory === inventory);
        for (const [index, target] of targets.entries()) {
          const last = new Shopper(inventory, `last-${index}`, new Random(seed), [target], {
            isPatient: true,
          });
          for (const sku of await unsellable(last, `last-${index}`))
            found.push(`${sku} cannot be sold by instance ${index}`);
          for (const list of [own, history]) list.push(...last.history);
        }
        await audit(service.stock.store, inventory, ({ sku, problem }) => found.push(`${sku}: ${problem}`));
        const books = await booksOf(service.stock.store, inventory);
        const inFeed = await (followers[position] as Follower).violations(books);
        for (const violation of [...violations(own, books), ...inFeed]) found.push(violation);
      }
      return { history, violations: found };
    },
  };
}

/** One run of the reaper must release every hold. One that is left is the checker's to report. */
async function reapEverything({ stock, lockBackends }: Service): Promise<string[]> {
  await sleep(LONGEST_HOLD_MS);
  const { errors } = await reap(stock, lockBackends, nowMs() + MAX_STALL_MS);
  return errors.map((error) => `the reaper failed: ${error}`);
}

/** Once the faults have stopped, every item must sell as soon as it is in stock and on sale. */
async function unsellable(shopper: Shopper, customer: string): Promise<string[]> {
  const succeeds = async (kind: Operation['kind'], sku: string, quantity = 1): Promise<boolean> => {
    const { attempts } = await shopper.perform({ kind, lines: [{ sku, quantity }], customer });
    return attempts.some(({ status }) => status === 200 || status === 201);
  };
  await succeeds('restock', 'scarce', 2);
  await succeeds('count', 'counted');
  await succeeds('resume', 'seasonal', 0);
  const skus = Object.keys(OPENING_STOCK);
  const sold = await Promise.all(skus.map((sku) => succeeds('order', sku)));
  return skus.filter((_, index) => !sold[index]);
}

async function booksOf(store: StockStore, inventory: string): Promise<Books> {
  const books: Books = { items: await store.items(inventory, '', 1000), orders: [], ledger: [] };
  for await (const orders of allOrders(store, inventory)) books.orders.push(...orders);
  for (const { sku, version } of books.items) {
    for (let from = 1; from <= version; from += PAGE) {
      books.ledger.push(
        ...(await store.ledger(inventory, [{ sku, from, to: Math.min(version, from + PAGE - 1) }])),
      );
    }
  }
  return books;
}
