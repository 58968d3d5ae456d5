import { writeFile } from 'node:fs/promises';
import { v7 as uuidv7 } from 'uuid';
import { run } from '../../lib/local/process.ts';
import type { Service } from '../../lib/service/service.ts';
import type { Env } from '../../lib/service/settings.ts';
import { findOrders } from '../../lib/stock/commands/index.ts';
import type { Engine } from '../../lib/stock/engine.ts';
import type { Call } from '../../lib/stock/job.ts';
import { STORES } from '../../lib/stock/strategies.ts';
import { BUILT_CLI } from '../../scripts/bundle.ts';
import { inThePast, stockUp } from '../books.ts';
import { drive, timingOf } from '../driver.ts';
import { Lab } from '../lab.ts';

/** The heap that Node gives itself in a container of 512 MB. */
const SMALL_HEAP = ['--max-old-space-size=256', '--max-semi-space-size=2'];
const PRINT_PEAK =
  '--import=data:text/javascript,process.on("exit",()=>console.error(process.resourceUsage().maxRSS))';
const GROUP = 2000;
const FEW_ORDERS = 1000;
const MAX_EXPIRED = 100_000;

async function timeCommand(env: Env, ...args: string[]): Promise<void> {
  const startMs = performance.now();
  const { stdout, stderr } = await run(process.execPath, [...SMALL_HEAP, PRINT_PEAK, BUILT_CLI, ...args], {
    env,
  });
  const seconds = ((performance.now() - startMs) / 1000).toFixed(1);
  console.log(
    `  ${args[0]?.padEnd(16)} ${seconds.padStart(6)} s ${String(Math.round(Number(stderr) / 1024)).padStart(4)} MB  ${stdout.trim()}`,
  );
}

const orderIn = (inventory: string, extra?: { ttlSeconds?: number; customer?: string }): Call => ({
  id: uuidv7(),
  inventory,
  command: extra?.ttlSeconds ? 'hold' : 'deduct',
  input: { lines: [{ sku: 'hot', quantity: 1 }], ...extra },
  role: 'checkout',
});

async function placeMany({ submit }: Engine, count: number, make: () => Call): Promise<void> {
  for (let placed = 0; placed < count; placed += GROUP) {
    await Promise.all(Array.from({ length: Math.min(GROUP, count - placed) }, () => submit(make())));
  }
}

const medianMs = async (call: () => Promise<unknown>): Promise<number> =>
  timingOf([await drive({ clients: [call], seconds: 1, warmUpSeconds: 2 })]).p50Ms;

/** Brings the inventory to `to` orders, each of a customer of its own. */
async function timeAmong(stock: Engine, from: number, to: number): Promise<void> {
  let placed = from;
  await placeMany(stock, to - from, () => orderIn('busy', { customer: `customer ${placed++}` }));
  const findMs = await medianMs(() =>
    findOrders.answer(stock.reader('busy'), { customer: 'customer 100', limit: 100 }),
  );
  const orderMs = await medianMs(() => stock.submit(orderIn('busy')));
  console.log(`  among ${to} orders: ${findMs} ms to find a customer's, ${orderMs} ms for a lone order`);
}

export async function onEachStore(
  title: string,
  work: (lab: Lab, env: Env, service: Service) => Promise<void>,
): Promise<void> {
  for (const store of STORES) {
    await Lab.run(async (lab) => {
      console.log(`${store} store, ${title}`);
      const env = {
        STOCKLOCK_MYSQL_URL: (await lab.mysql()).url,
        STOCKLOCK_REDIS_URL: (await lab.redis()).url,
        STOCKLOCK_STORE: store,
      };
      await work(lab, env, await lab.service(env));
    });
  }
}

export const bulkItems = (rows: number): Promise<void> =>
  onEachStore(`${rows} items`, async (lab, env, service) => {
    const file = lab.path('stock.csv');
    // Scattered, as a real catalogue is: sorted SKUs would only ever append to the indexes.
    const lines = Array.from(
      { length: rows },
      (_, index) => `SKU-${(index * 7919) % 2_000_003},${index % 500}\n`,
    );
    await writeFile(file, `sku,available\n${lines.join('')}`);
    for (const command of [['import', file], ['export', file], ['audit']]) await timeCommand(env, ...command);

    await stockUp(service, 'held', [{ sku: 'hot', available: 1e9 }]);
    await placeMany(inThePast(service.stock), Math.min(rows, MAX_EXPIRED), () =>
      orderIn('held', { ttlSeconds: 1 }),
    );
    await timeCommand(env, 'reap');
  });

export const bulkOrders = (orders: number): Promise<void> =>
  onEachStore(`${orders} orders`, async (lab, env, service) => {
    await stockUp(service, 'busy', [{ sku: 'hot', available: 1e9 }]);
    await timeAmong(service.stock, 0, FEW_ORDERS);
    await timeAmong(service.stock, FEW_ORDERS, orders);
    const file = lab.path('dump');
    for (const command of [
      ['export', '--orders', file, '-i', 'busy'],
      ['dump', file, '-i', 'busy'],
      ['audit', '-i', 'busy'],
      ['delete-inventory', 'busy', '--yes'],
      ['restore', file, '-i', 'main'],
      ['audit'],
      ['prune', '--before', new Date().toISOString()],
      ['audit'],
    ])
      await timeCommand(env, ...command);
  });
