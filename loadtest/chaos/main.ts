import { randomInt } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { Command, Option } from 'commander';
import { counted, EXIT_FAILED, flag, runProgram, withProgress } from '../../lib/cli/terminal.ts';
import { type Env, numberSetting } from '../../lib/service/settings.ts';
import { isUsed, STORES, STRATEGIES, type StoreName, type Strategy } from '../../lib/stock/strategies.ts';
import { DEFAULT_INVENTORY } from '../../lib/stock/text.ts';
import { Lab } from '../lab.ts';
import { NetworkLink } from '../proxy.ts';
import { Random } from '../random.ts';
import { runDrills } from './drills.ts';
import { FAULTS, type World } from './faults.ts';
import { isRead } from './history.ts';
import { startSale } from './sale.ts';

interface Options {
  seed: string;
  faults: number;
  operations: number;
  shoppers: number;
  drills: number;
  restMs: number;
  store?: StoreName;
  strategy?: string;
  unguarded?: boolean;
}

/** `mixed` has one instance on each strategy, all at once. */
const MIXES = ['redis-lock', 'mysql-lock', 'mixed'];
const INSTANCES = 3;
const MAX_SHOWN = 10;

async function buildWorld(lab: Lab, store: StoreName, mix: string, options: Options): Promise<World> {
  const servers = { mysql: await lab.mysql(), redis: await lab.redis() };
  const strategies: Strategy[] =
    mix === 'mixed'
      ? STRATEGIES.filter((each) => each !== 'pessimistic' || store === 'mysql')
      : Array(INSTANCES).fill(mix);
  const envWith = (mysqlUrl: string, redisUrl: string, strategy?: Strategy): Env => ({
    STOCKLOCK_MYSQL_URL: mysqlUrl,
    STOCKLOCK_REDIS_URL: redisUrl,
    STOCKLOCK_STORE: store,
    STOCKLOCK_STRATEGY: strategy,
  });
  const links: NetworkLink[] = [];
  const through = async (name: StoreName, strategy: Strategy): Promise<string> => {
    const { link, url } = await NetworkLink.inFrontOf(servers[name].url);
    lab.onClose(() => link.close());
    if (isUsed(name, store, strategy)) links.push(link);
    return url;
  };
  const instanceEnvs: Env[] = [];
  for (const strategy of strategies)
    instanceEnvs.push(envWith(await through('mysql', strategy), await through('redis', strategy), strategy));
  // It migrates the MySQL lock, which the sale's own strategy may not use.
  await lab.service(envWith(servers.mysql.url, servers.redis.url, 'mysql-lock'));
  const sale = await startSale(lab, {
    ...options,
    env: envWith(servers.mysql.url, servers.redis.url, strategies[0]),
    instanceEnvs,
    inventories: [DEFAULT_INVENTORY],
    contender: options.unguarded ? 'unguarded' : undefined,
  });
  const used = STORES.filter((name) => strategies.some((strategy) => isUsed(name, store, strategy)));
  return { sale, store, links, servers: Object.fromEntries(used.map((name) => [name, servers[name]])) };
}

/** Injects faults until there have been enough of them, and of operations. Returns their names. */
async function storm(world: World, { seed, faults, operations, restMs }: Options): Promise<string[]> {
  const injected: string[] = [];
  const progress = (): number => Math.min(1, injected.length / faults, world.sale.operations() / operations);
  await withProgress('Injecting faults', 1, (advanceTo) =>
    Promise.all(
      Object.entries(FAULTS).map(async ([target, kinds]) => {
        const random = new Random(`${seed} ${target}`);
        const urn = kinds
          .filter(({ needs }) => !needs || world.servers[needs])
          .flatMap((kind) => Array(kind.weight).fill(kind) as typeof kinds);
        while (progress() < 1) {
          await sleep(random.between(0, restMs));
          const { name, inject } = random.pick(urn);
          await inject(world, random);
          injected.push(name);
          advanceTo(progress());
        }
      }),
    ),
  );
  return injected;
}

function tally(names: (string | number)[]): string {
  const counts = new Map<string | number, number>();
  for (const name of names) counts.set(name, (counts.get(name) ?? 0) + 1);
  return [...counts]
    .sort()
    .map(([name, count]) => `${name} ${count}`)
    .join(', ');
}

async function runPair(lab: Lab, store: StoreName, strategy: string, options: Options): Promise<void> {
  console.log(`${store} store, ${strategy}, seed ${options.seed}`);
  const world = await buildWorld(lab, store, strategy, options);
  const stalls = Object.entries(await runDrills(world, options.drills));
  if (stalls.length > 0)
    console.log(`  longest stalls: ${stalls.map(([name, ms]) => `${name} ${ms} ms`).join(', ')}`);
  const injected = await storm(world, options);
  await world.sale.nextSuccess();
  const { history, violations } = await world.sale.finish();

  const statuses = history.flatMap(({ attempts }) =>
    attempts.map(({ status }) => (status ? `${status}:` : 'no answer:')),
  );
  console.log(`  ${counted(injected.length, 'fault')}: ${tally(injected)}`);
  console.log(
    `  ${counted(history.length, 'operation')}, of which ${counted(history.filter(isRead).length, 'read')}: ${tally(statuses)}`,
  );
  console.log(`  ${counted(violations.length, 'violation')}`);
  if (violations.length === 0) return;
  for (const violation of violations.slice(0, MAX_SHOWN))
    console.log(`    ${violation.replace(/-{9,}/g, '…')}`);
  console.log(
    `  Repeat the schedule with: npm run chaos -- --seed ${options.seed} --store ${store} --strategy ${strategy}`,
  );
  process.exitCode = EXIT_FAILED;
}

await runProgram(
  new Command('npm run chaos --')
    .description(
      "Runs a mixed sale under injected faults on throwaway databases, and checks the clients' history.",
    )
    .option(
      '--seed <text>',
      'fixes the faults and their order, though not their timing',
      String(randomInt(1e9)),
    )
    .option(
      '--faults <count>',
      'at least this many, for each store and strategy',
      flag(numberSetting(1, 2000)),
      40,
    )
    .option(
      '--operations <count>',
      'at least this many, for each store and strategy',
      flag(numberSetting(1, 1_000_000)),
      10_000,
    )
    .option('--shoppers <count>', 'concurrent clients', flag(numberSetting(1, 2000)), 200)
    .option(
      '--rest-ms <ms>',
      'the longest rest between two faults of one target',
      flag(numberSetting(0, 60_000)),
      3000,
    )
    .option('--drills <rounds>', 'first time the recovery from single faults', flag(numberSetting(0, 100)), 0)
    .addOption(new Option('--store <name>', 'only this store').choices(STORES))
    .addOption(
      new Option('--strategy <name>', 'only this lock, or mixed for all strategies at once').choices(MIXES),
    )
    .option('--unguarded', "remove the lock and the commit's guard, to see the checker fail")
    .action(async (options: Options) => {
      for (const store of options.store ? [options.store] : STORES) {
        for (const strategy of options.strategy ? [options.strategy] : MIXES) {
          await Lab.run((lab) => runPair(lab, store, strategy, options));
        }
      }
    }),
);
