import { Command, Option } from 'commander';
import { v7 as uuidv7 } from 'uuid';
import { counted, flag, runProgram } from '../lib/cli/terminal.ts';
import { serviceUrl } from '../lib/http/paths.ts';
import { numberSetting } from '../lib/service/settings.ts';
import { STORES, STRATEGIES } from '../lib/stock/strategies.ts';
import { DEFAULT_INVENTORY } from '../lib/stock/text.ts';
import { discrepancies, stockUp } from './books.ts';
import { httpClient, order, type Send } from './client.ts';
import { NAIVE } from './contenders/index.ts';
import { untilAnswered } from './driver.ts';
import { Lab } from './lab.ts';
import { race } from './race.ts';
import { raceAt } from './remote.ts';

const PRESETS = {
  scarce: { instances: 2, stock: 200, buyers: 2000 },
  drain: { instances: 3, stock: 10_000, buyers: 10_500 },
};

interface Options extends Partial<typeof PRESETS.scarce> {
  preset: keyof typeof PRESETS;
  concurrency: number;
  rate?: number;
  url?: string;
  store: string;
  strategy: string;
  host: 'serve' | 'offline';
}

async function raceIn(lab: Lab, plan: Options & typeof PRESETS.scarce): Promise<void> {
  const { instances, stock, buyers, store, strategy, host } = plan;
  const naive = strategy in NAIVE ? strategy : undefined;
  if (naive && (store !== 'mysql' || host !== 'serve'))
    program.error(`${naive} runs only with --store mysql and --host serve`);
  const env = {
    STOCKLOCK_MYSQL_URL: (await lab.mysql()).url,
    STOCKLOCK_REDIS_URL: (await lab.redis()).url,
    STOCKLOCK_STORE: store,
    STOCKLOCK_STRATEGY: naive ? undefined : strategy,
  };
  const service = await lab.service(env);
  await stockUp(service, DEFAULT_INVENTORY, [{ sku: 'mask', available: stock }]);

  console.log(
    `${counted(buyers, 'buyer')} race for ${counted(stock, 'mask')} on ${counted(instances, 'instance')} (${store} store, ${strategy})`,
  );
  const started = await Promise.all(
    Array.from({ length: instances }, () => (host === 'offline' ? lab.offline(env) : lab.serve(env, naive))),
  );
  const targets = started.map(({ port }) => httpClient(port));
  for (const { close } of targets) lab.onClose(close);

  let commits = 0;
  await race(plan, {
    async buy(client) {
      const { statusCode, headers, body } = await untilAnswered(
        targets[client % instances]?.send as Send,
        order([{ sku: 'mask', quantity: 1 }], uuidv7()),
      );
      if (statusCode !== 201 && statusCode !== 409) throw new Error(`Unexpected answer: ${body}`);
      commits += 1 / Number(headers['server-timing']?.match(/group;desc=(\d+)/)?.[1] ?? 1);
      return statusCode === 201;
    },
    problems: (sold) => discrepancies(service, [DEFAULT_INVENTORY], sold),
    figures: (sold) => ({ commits: naive ? sold : Math.round(commits) }),
  });
}

const presetHelp = Object.entries(PRESETS).map(
  ([name, { instances, stock, buyers }]) =>
    `${name}: ${instances} instances, ${stock} in stock, ${buyers} buyers`,
);

const program: Command = new Command('npm run loadtest --')
  .description(
    'Races buyers across instances on throwaway databases, or at a running service, and verifies the totals.',
  )
  .addOption(
    new Option('--preset <name>', presetHelp.join('; ')).choices(Object.keys(PRESETS)).default('scarce'),
  )
  .option('--stock <units>', "overrides the preset's", flag(numberSetting(0, 10_000_000)))
  .option('--buyers <count>', "overrides the preset's", flag(numberSetting(1, 10_000_000)))
  .option('--instances <count>', "overrides the preset's", flag(numberSetting(1, 32)))
  .option('--concurrency <count>', 'buyers in flight', flag(numberSetting(1, 10_000)), 120)
  .option(
    '--rate <count>',
    'buyers who arrive in a second, to slow the sale down',
    flag(numberSetting(1, 100_000)),
  )
  .addOption(
    new Option('--url <address>', 'a running service, whose key is in STOCKLOCK_ADMIN_KEY')
      .argParser(flag(serviceUrl))
      .conflicts(['instances', 'store', 'strategy', 'host']),
  )
  .addOption(new Option('--store <name>', 'where stock lives').choices(STORES).default('mysql'))
  .addOption(
    new Option('--strategy <name>', 'the last two are naive on purpose')
      .choices([...STRATEGIES, ...Object.keys(NAIVE)])
      .default('redis-lock'),
  )
  .addOption(
    new Option('--host <name>', '`stocklock serve` or serverless-offline')
      .choices(['serve', 'offline'])
      .default('serve'),
  )
  .action((options: Options) => {
    const plan = { ...PRESETS[options.preset], ...options };
    return plan.url ? raceAt(plan.url, plan) : Lab.run((lab) => raceIn(lab, plan));
  });

await runProgram(program);
