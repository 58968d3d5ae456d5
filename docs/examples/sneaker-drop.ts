import { setTimeout as sleep } from 'node:timers/promises';
import { type CartLine, createClient, type Stock, StockError } from 'stocklock/client';

// 300 shoppers race for 120 pairs. After `npm start`: npx node docs/examples/sneaker-drop.ts

const SIZES = Array.from({ length: 12 }, (_, index) => 36 + index);
const skusOf = (size: number): string[] => [`runner-${size}-east`, `runner-${size}-west`];
const onePair = (size: number): CartLine[] => [{ anyOf: skusOf(size), quantity: 1 }];

/** Resolves with the code of a refusal. Anything else is a failure. */
const refusal = (error: unknown): string | Promise<never> =>
  error instanceof StockError && error.status === 409 ? error.code : Promise.reject(error);

/** Every pair takes one `runner`, which carries the opening time and the limit for all sizes. */
async function setUp(stock: Stock, saleStartsAt: string): Promise<void> {
  await stock.setItem('runner', { unlimited: true, limitPerCustomer: 1, saleStartsAt });
  for (const sku of SIZES.flatMap(skusOf)) {
    await stock.setItem(sku, { available: 5, takes: [{ sku: 'runner', quantity: 1 }] });
  }
}

const HABITS = ['quick', 'changes size', 'slow', 'fails', 'late', 'reported twice', 'greedy'] as const;
type Habit = (typeof HABITS)[number];

async function shop(stock: Stock, customer: string, size: number, habit: Habit): Promise<string> {
  const ttlSeconds = habit === 'late' ? 1 : 60;
  const hold = await stock
    .hold({ lines: onePair(size), customer, reference: `cart of ${customer}`, ttlSeconds })
    .catch(refusal);
  if (typeof hold === 'string') return 'sold out';
  const { id } = hold;
  // If the other size is gone, the shopper still has the first.
  if (habit === 'changes size')
    await stock.amend(id, { lines: onePair(size === 47 ? 36 : size + 1) }).catch(refusal);
  if (habit === 'slow') await stock.amend(id, { ttlSeconds: 600 });
  if (habit === 'greedy') await stock.deduct({ lines: onePair(size), customer }).catch(refusal);
  if (habit === 'fails') return (await stock.cancel(id)).status;

  await sleep(habit === 'late' || habit === 'slow' ? 1500 : 200);
  // A payment that comes too late for the last pair gets `insufficient-stock`, and is refunded.
  const onPaid = async (): Promise<string> => (await stock.confirm(id, { ifExpired: 'reacquire' })).status;
  const [outcome] = await Promise.all([onPaid(), habit === 'reported twice' && onPaid()]);
  return outcome;
}

/** `anyInstance` stands for the load balancer. */
export async function runDrop(anyInstance: () => Stock): Promise<{ habit: Habit; outcome: string }[]> {
  await setUp(anyInstance(), '2100-01-01T00:00:00Z');
  const opensAt = new Date(Date.now() + 500).toISOString();
  await anyInstance().configureItem('runner', { saleStartsAt: opensAt });
  const countedAt = new Date().toISOString();
  while (!(await anyInstance().availability({ sku: skusOf(42) })).items[0]?.onSale) await sleep(50);

  const shoppers = Array.from({ length: 300 }, async (_, index) => {
    const habit = HABITS[index % HABITS.length] as Habit;
    await sleep(index * 3);
    return {
      habit,
      outcome: await shop(anyInstance(), `shopper ${index}`, 36 + (index % 12), habit).catch(refusal),
    };
  });
  // The warehouse counted before the opening, and reports it in the middle of the sale.
  const count = sleep(500).then(() => anyInstance().countItem('runner-42-east', { onHand: 5, countedAt }));
  return (await Promise.all([Promise.all(shoppers), count]))[0];
}

if (import.meta.main) {
  const stock = createClient({
    url: process.argv[2] ?? 'http://127.0.0.1:3000',
    key: process.env.STOCKLOCK_ADMIN_KEY,
    inventory: `drop ${Date.now()}`,
  });
  await runDrop(() => stock);
  console.log(`${(await stock.getItem('runner')).sold} of 120 pairs sold`);
}
