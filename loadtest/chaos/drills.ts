import { adjustItem } from '../../lib/stock/commands/index.ts';
import { httpClient } from '../client.ts';
import { untilAnswered } from '../driver.ts';
import type { Instance } from '../lab.ts';
import { freezeHolder, type World } from './faults.ts';

const MAX_CATCH_ATTEMPTS = 200;

/** Asks the other instances itself, because the shoppers soon all wait on the one that is frozen. */
async function msUntilSettled({ sale }: World, except?: Instance): Promise<number> {
  const startMs = performance.now();
  // Through the inventory's lock and a commit, with no effect on the counts.
  const call = { route: adjustItem, params: { sku: 'plenty' }, body: { delta: 0 } };
  const clients = sale.instances
    .filter((instance) => instance !== except)
    .map(({ port }) => httpClient(port));
  await Promise.all(clients.map(({ send, close }) => untilAnswered(send, call).finally(close)));
  return Math.round(performance.now() - startMs);
}

async function caughtHolder(world: World): Promise<Instance> {
  for (let attempt = 0; attempt < MAX_CATCH_ATTEMPTS; attempt++) {
    await world.sale.nextSuccess();
    const holder = await freezeHolder(world);
    if (holder) return holder;
  }
  throw new Error('No instance was caught holding the lock');
}

/** One fault at a time on a healthy sale. Returns the longest time until every other instance made a write. */
export async function runDrills(world: World, rounds: number): Promise<Record<string, number>> {
  const worstMs: Record<string, number> = {};
  const record = (name: string, ms: number): void => {
    worstMs[name] = Math.max(worstMs[name] ?? 0, ms);
  };
  for (let round = 0; round < rounds; round++) {
    const frozen = await caughtHolder(world);
    record('frozen holder', await msUntilSettled(world, frozen));
    frozen.daemon.signal('SIGCONT');

    const killed = await caughtHolder(world);
    killed.daemon.signal('SIGKILL');
    record('killed holder', await msUntilSettled(world, killed));
    await killed.daemon.exited;
    await killed.daemon.start();

    for (const [name, { daemon }] of Object.entries(world.servers)) {
      await daemon.stop('SIGKILL');
      await daemon.start();
      record(`${name} back`, await msUntilSettled(world));
    }
  }
  return worstMs;
}
