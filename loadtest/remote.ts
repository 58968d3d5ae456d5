import { randomBytes } from 'node:crypto';
import { createInterface } from 'node:readline/promises';
import { counted } from '../lib/cli/terminal.ts';
import { createClient, type Stock, type StockError } from '../lib/http/client.ts';
import { SettingError } from '../lib/service/settings.ts';
import { type Race, race } from './race.ts';

const SKU = 'mask';

/** The race against a service that is already running, in a new inventory and through the public API alone. */
export async function raceAt(url: string, plan: Race): Promise<void> {
  const inventory = `loadtest-${randomBytes(4).toString('hex')}`;
  const stock = createClient({ url, key: process.env.STOCKLOCK_ADMIN_KEY, inventory });
  // A read, so that a wrong address is named at once and nothing is in doubt.
  await createClient({ url, key: process.env.STOCKLOCK_ADMIN_KEY, inventory, deadlineMs: 10_000 })
    .listItems()
    .catch((error: StockError) => {
      const isKeyAtFault = error.status === 401 || error.status === 403;
      throw isKeyAtFault ? new SettingError('STOCKLOCK_ADMIN_KEY', `must be the admin key of ${url}`) : error;
    });
  await stock.setItem(SKU, { available: plan.stock });

  console.log(`${counted(plan.buyers, 'buyer')} race for ${counted(plan.stock, 'mask')}. Watch them at`);
  console.log(`  ${url.replace(/\/+$/, '')}/console?inventory=${inventory}`);
  if (process.stdin.isTTY) {
    const terminal = createInterface(process.stdin, process.stdout);
    await terminal.question('Press Enter to start. ').finally(() => terminal.close());
  }

  const promised = new Set<string>();
  await race(plan, {
    buy: () =>
      stock.deduct({ lines: [{ sku: SKU, quantity: 1 }] }).then(
        ({ id }) => Boolean(promised.add(id)),
        (error: StockError) => (error.code === 'insufficient-stock' ? false : Promise.reject(error)),
      ),
    problems: (sold) => problemsOf(stock, plan.stock, sold, promised),
  }).finally(() => console.log(`To remove the sale, run: stocklock delete-inventory ${inventory} --yes`));
}

async function problemsOf(
  stock: Stock,
  opening: number,
  told: number,
  promised: Set<string>,
): Promise<string[]> {
  const { available, sold } = await stock.getItem(SKU);
  const found = {
    'sold units': sold,
    'units gone': opening - available,
    'sales in the ledger': 0,
    orders: 0,
    'of their orders': 0,
  };
  for await (const { soldDelta } of stock.ledger(SKU, { limit: 1000 }))
    found['sales in the ledger'] += soldDelta;
  for await (const { id } of stock.findOrders({ limit: 1000 })) {
    found.orders++;
    if (promised.has(id)) found['of their orders']++;
  }
  return Object.entries(found)
    .filter(([, count]) => count !== told)
    .map(([what, count]) => `${told} buyers were promised a mask, but the service has ${count} ${what}`);
}
