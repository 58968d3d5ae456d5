import { setTimeout as sleep } from 'node:timers/promises';
import { EXIT_FAILED, withProgress } from '../lib/cli/terminal.ts';
import { drive, timingOf } from './driver.ts';

export interface Race {
  stock: number;
  buyers: number;
  concurrency: number;
  /** Buyers who arrive in a second. Without it, they come as fast as they are served. */
  rate?: number;
}

export interface Shop {
  /** Resolves to whether the buyer got a mask. */
  buy(client: number): Promise<boolean>;
  /** Where the books disagree with themselves, or with the number of buyers who were told that they got one. */
  problems(sold: number): Promise<string[]>;
  /** More lines for the report. */
  figures?(sold: number): Record<string, number>;
}

/** Sends the buyers, checks the books and prints the report. */
export async function race({ stock, buyers, concurrency, rate }: Race, shop: Shop): Promise<void> {
  const totals = { sold: 0, refused: 0 };
  const startMs = performance.now();
  const timing = await withProgress('Selling', buyers, async (advanceTo) => {
    const clients = Array.from({ length: concurrency }, (_, client) => async () => {
      totals[(await shop.buy(client)) ? 'sold' : 'refused']++;
      advanceTo(totals.sold + totals.refused);
    });
    const arrival = (buyer: number): Promise<void> =>
      sleep(Math.max(0, startMs + (1000 * buyer) / (rate ?? 1) - performance.now()));
    return timingOf([await drive({ clients, operations: buyers, before: rate ? arrival : undefined })]);
  });

  const problems = await shop.problems(totals.sold);
  if (totals.sold !== Math.min(stock, buyers))
    problems.unshift(`${totals.sold} were sold instead of ${Math.min(stock, buyers)}`);
  const report = {
    ...totals,
    oversold: Math.max(0, totals.sold - stock),
    ...shop.figures?.(totals.sold),
    rate: `${timing.perSecond} a second`,
    'p50/p99': `${timing.p50Ms} / ${timing.p99Ms} ms`,
  };
  for (const [name, value] of Object.entries(report)) console.log(`  ${name.padEnd(9)} ${value}`);
  console.log(
    problems.length === 0 ? 'Exact: the totals and the ledger agree.' : `WRONG:\n  ${problems.join('\n  ')}`,
  );
  if (problems.length > 0) process.exitCode = EXIT_FAILED;
}
