import { hasDatabaseUrl, startDevelopmentDatabases } from '../local/databases.ts';
import { openService, type Service } from '../service/service.ts';
import { type Env, readSettings } from '../service/settings.ts';
import { DEFAULT_INVENTORY } from '../stock/text.ts';

const DEMO_STOCK = 100;

/**
 * The databases that are set, or else local ones, with the schema in place. Local ones always get the demo
 * item. `env` has every setting.
 */
export async function prepareDatabases({
  wantsDemo,
}: {
  wantsDemo: boolean;
}): Promise<{ env: Env; stop(): Promise<void> }> {
  const local = hasDatabaseUrl(process.env) ? undefined : await startDevelopmentDatabases();
  const env = { ...process.env, ...local?.env };
  const stop = async (): Promise<void> => local?.stop();
  try {
    const service = await openService(readSettings(env));
    await service
      .migrate()
      .then(() => (local || wantsDemo ? addDemoItem(service) : undefined))
      .finally(service.close);
    return { env, stop };
  } catch (error) {
    await stop();
    throw error;
  }
}

export async function inDevelopment(work: (env: Env) => Promise<void>): Promise<void> {
  const { env, stop } = await prepareDatabases({ wantsDemo: true });
  await work(env).finally(stop);
}

async function addDemoItem({ stock }: Service): Promise<void> {
  // Refused when the item exists, so a restart keeps its sales.
  await stock.submit({
    id: 'demo',
    inventory: DEFAULT_INVENTORY,
    command: 'setItem',
    input: { sku: 'mask', available: DEMO_STOCK },
  });
}

export function printInvitation(port: number): void {
  const key = process.env.STOCKLOCK_CHECKOUT_KEY ? ' -H "Authorization: Bearer $STOCKLOCK_CHECKOUT_KEY"' : '';
  const order = `-H 'Content-Type: application/json' -d '{"lines":[{"sku":"mask","quantity":1}]}'`;
  console.log(
    `\nstocklock is running. Watch it at http://127.0.0.1:${port}/console and buy a mask:\n\n  curl http://127.0.0.1:${port}/deduct-stock${key} ${order}\n`,
  );
}
