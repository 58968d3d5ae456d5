import { createClient, type Order, type Stock, StockError } from 'stocklock/client';

// A hall with 500 free seats, and a balcony with 80 numbered ones. After `npm start`: npx node docs/examples/event.ts

const TICKETS = ['family', 'adult', 'child', 'student'];
const BALCONY = Array.from({ length: 80 }, (_, index) => `balcony-${index + 1}`);

async function setUp(stock: Stock): Promise<void> {
  await stock.setItem('hall', { available: 500 });
  for (const ticket of ['adult', 'child', 'student']) {
    await stock.setItem(ticket, { unlimited: true, takes: [{ sku: 'hall', quantity: 1 }] });
  }
  const takes = ['adult', 'child'].map((sku) => ({ sku, quantity: 2 }));
  await stock.setItem('family', { unlimited: true, takes });
  await Promise.all(BALCONY.map((seat) => stock.setItem(seat, { available: 1 })));
}

const ifSoldOut = (error: unknown): never[] | Promise<never> =>
  error instanceof StockError && error.code === 'insufficient-stock' ? [] : Promise.reject(error);

/** `anyInstance` stands for the load balancer. */
export async function sellEvent(anyInstance: () => Stock): Promise<{ hall: Order[]; balcony: Order[] }> {
  await setUp(anyInstance());
  const hall = Array.from({ length: 700 }, (_, index) =>
    anyInstance()
      .deduct({ lines: [{ sku: TICKETS[index % TICKETS.length] as string, quantity: 1 }] })
      .catch(ifSoldOut),
  );
  const bestSeat = { anyOf: BALCONY, quantity: 1 };
  const balcony = Array.from({ length: 40 }, () => anyInstance().deduct({ lines: [bestSeat, bestSeat] }));
  const sold = await Promise.all([Promise.all(hall), Promise.all(balcony)]);
  return { hall: sold[0].flat(), balcony: sold[1] };
}

if (import.meta.main) {
  const stock = createClient({
    url: process.argv[2] ?? 'http://127.0.0.1:3000',
    key: process.env.STOCKLOCK_ADMIN_KEY,
    inventory: `event ${Date.now()}`,
  });
  const { balcony } = await sellEvent(() => stock);
  console.log(
    `${(await stock.getItem('hall')).sold} of 500 seats sold, and ${balcony.length} pairs on the balcony`,
  );
}
