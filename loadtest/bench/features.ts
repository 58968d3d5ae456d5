import { Redis } from 'ioredis';
import { createPool } from 'mysql2';
import { LOOPBACK } from '../../lib/cli/ports.ts';
import { createClient } from '../../lib/http/client.ts';
import { createStock, type Stock } from '../../lib/stock/index.ts';
import type { Line } from '../../lib/stock/records.ts';
import { BUILT_CLI } from '../../scripts/bundle.ts';
import { stockUp } from '../books.ts';
import { KEYS } from '../client.ts';
import { onEachStore } from './bulk.ts';

// How long a lone call of each feature takes, in a catalogue of 20,000 items.

const CATALOGUE = 20_000;
const RUNS = 15;
const SMALL = 1;
const LARGE = 100;

const range = (count: number): number[] => [...Array(count).keys()];
const skuAt = (index: number): string => `Größe ${(index * 7919) % CATALOGUE}/blau`;
const linesOf = (count: number, from = 0): Line[] =>
  range(count).map((index) => ({ sku: skuAt(from + index), quantity: 1 }));
let names = 0;
const newName = (): string => `name ${names++}`;

/** It prepares one call for `size` lines, items or orders, and returns that call. */
type Feature = (stock: Stock, size: number) => Promise<() => Promise<unknown>>;

const FEATURES: Record<string, Feature> = {
  hold: async (stock, size) => () => stock.hold({ lines: linesOf(size), customer: newName() }),
  async amend(stock, size) {
    const { id } = await stock.hold({ lines: linesOf(size), customer: newName() });
    return () => stock.amend(id, { lines: linesOf(size, LARGE) });
  },
  async extend(stock, size) {
    const { id } = await stock.hold({ lines: linesOf(size) });
    return () => stock.amend(id, { ttlSeconds: 900 });
  },
  async 'write off'(stock, size) {
    const { id } = await stock.deduct({ lines: linesOf(size) });
    return () => stock.returnLines(id, { lines: linesOf(size), restock: false });
  },
  takes: async (stock, size) => () =>
    stock.deduct({ lines: range(size).map((index) => ({ sku: `bundle ${index}`, quantity: 1 })) }),
  anyOf: async (stock, size) => () =>
    stock.deduct({
      lines: [
        { anyOf: [...range(size).map((index) => `sold seat ${index}`), skuAt(0)].slice(-LARGE), quantity: 1 },
      ],
    }),
  availability: async (stock, size) => () =>
    stock.availability({ sku: range(size).map((index) => `bundle ${index}`) }),
  async 'dated count'(stock, size) {
    const { sku } = await stock.setItem(newName(), { available: 1000 });
    const countedAt = (await stock.deduct({ lines: [{ sku, quantity: 1 }] })).createdAt;
    await Promise.all(range(size).map(() => stock.deduct({ lines: [{ sku, quantity: 1 }] })));
    return () => stock.countItem(sku, { onHand: 900, countedAt });
  },
  findOrders: async (stock, limit) => () => stock.findOrders({ status: 'held', limit }),
  events: async (stock, limit) => () => stock.events({ limit }),
  activity: async (stock, size) => stock.hold({ lines: linesOf(size) }).then(() => () => stock.activity()),
  listItems: async (stock, limit) => () => stock.listItems({ prefix: 'Größe 1', limit }),
  async deleteItem(stock, size) {
    const { sku } = await stock.setItem(newName(), { available: 1, takes: linesOf(Math.min(size, 20)) });
    return () => stock.deleteItem(sku);
  },
};

const median = (values: number[]): string =>
  (values.sort((a, b) => a - b)[values.length >> 1] ?? 0).toFixed(1);

export const timeFeatures = (): Promise<void> =>
  onEachStore(
    `median ms for a size of ${SMALL} and of ${LARGE}: engine, HTTP, client`,
    async (lab, env, service) => {
      await stockUp(service, 'main', [
        ...range(CATALOGUE).map((index) => ({ sku: skuAt(index), available: 1e6 })),
        ...range(LARGE).map((index) => ({ sku: `sold seat ${index}`, available: 0 })),
        ...range(LARGE).map((index) => ({
          sku: `bundle ${index}`,
          available: 1e6,
          takes: linesOf(3, 3 * index),
        })),
      ]);
      const [mysql, redis] = [
        createPool(env.STOCKLOCK_MYSQL_URL ?? ''),
        new Redis(env.STOCKLOCK_REDIS_URL ?? ''),
      ];
      const engine = createStock({ mysql, redis, store: env.STOCKLOCK_STORE as 'mysql' });
      lab.onClose(() => Promise.all([engine.close(), redis.quit(), mysql.promise().end()]));
      let httpMs = 0;
      const client = createClient({
        url: `http://${LOOPBACK}:${(await lab.serve(env, undefined, BUILT_CLI)).port}`,
        key: KEYS.STOCKLOCK_ADMIN_KEY,
        fetch: (...request) =>
          timed(
            () => fetch(...request),
            (ms) => (httpMs = ms),
          ),
      });

      for (const [name, prepare] of Object.entries(FEATURES)) {
        const cells: string[] = [];
        for (const size of [SMALL, LARGE]) {
          const [inEngine, inHttp, inClient]: [number[], number[], number[]] = [[], [], []];
          for (let run = 0; run < RUNS; run++) {
            await timed(await prepare(engine, size), (ms) => inEngine.push(ms));
            await timed(await prepare(client, size), (ms) => inClient.push(ms));
            inHttp.push(httpMs);
          }
          cells.push(...[inEngine, inHttp, inClient].map(median));
        }
        console.log(`  ${name.padEnd(14)}${cells.map((cell) => cell.padStart(8)).join('')}`);
      }
    },
  );

async function timed<Result>(call: () => Promise<Result>, note: (ms: number) => unknown): Promise<Result> {
  const startMs = performance.now();
  const result = await call();
  note(performance.now() - startMs);
  return result;
}
