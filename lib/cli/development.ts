import { hasDatabaseUrl, startDevelopmentDatabases } from '../local/databases.ts';
import { openService, type Service } from '../service/service.ts';
import { type Env, readSettings } from '../service/settings.ts';
import { DEFAULT_INVENTORY } from '../stock/text.ts';

const DEMO_STOCK = 100;

/** Runs `work` on the databases that are set, or else local ones, with the schema and a demo item in place. */
export async function inDevelopment(work: (service: Service, env: Env) => Promise<void>): Promise<void> {
  const databases = hasDatabaseUrl(process.env) ? undefined : await startDevelopmentDatabases();
  try {
    const env = { ...process.env, ...databases?.env };
    const service = await openService(readSettings(env));
    try {
      await service.migrate();
      // Refused when the item exists, so a restart keeps its sales.
      await service.submit({
        inventory: DEFAULT_INVENTORY,
        action: { type: 'set', sku: 'mask', available: DEMO_STOCK },
      });
      await work(service, env);
    } finally {
      service.close();
    }
  } finally {
    await databases?.stop();
  }
}

export function printInvitation(port: number): void {
  const key = process.env.STOCKLOCK_CHECKOUT_KEY ? ' -H "Authorization: Bearer $STOCKLOCK_CHECKOUT_KEY"' : '';
  const order = `-H 'Content-Type: application/json' -d '{"lines":[{"sku":"mask","quantity":1}]}'`;
  console.log(
    `\nstocklock is running. Buy a mask:\n\n  curl http://127.0.0.1:${port}/deduct-stock${key} ${order}\n`,
  );
}
