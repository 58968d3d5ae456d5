import { Command, Option } from 'commander';
import { v7 as uuidv7 } from 'uuid';
import { counted, EXIT_FAILED, flag, runProgram, withProgress } from '../lib/cli/terminal.ts';
import { numberSetting } from '../lib/service/settings.ts';
import { STORES, STRATEGIES } from '../lib/stock/strategies.ts';
import { DEFAULT_INVENTORY } from '../lib/stock/text.ts';
import { discrepancies, stockUp } from './books.ts';
import { httpClient, order, type Send } from './client.ts';
import { NAIVE } from './contenders/index.ts';
import { drive, timingOf, untilAnswered } from './driver.ts';
import { Lab } from './lab.ts';

const PRESETS = {
  scarce: { instances: 2, stock: 200, buyers: 2000 },
  drain: { instances: 3, stock: 10_000, buyers: 10_500 },
};

interface Options extends Partial<typeof PRESETS.scarce> {
  preset: keyof typeof PRESETS;
  concurrency: number;
  store: string;
  strategy: string;
  host: 'serve' | 'offline';
}

async function runSale(options: Options, lab: Lab): Promise<void> {
  const { instances, stock, buyers, concurrency, store, strategy, host } = {
    ...PRESETS[options.preset],
    ...options,
  };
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

  const totals = { sold: 0, refused: 0, commits: 0 };
  const timing = await withProgress('Selling', buyers, (advanceTo) => {
    const buyFrom = (send: Send) => async (): Promise<void> => {
      const { statusCode, headers, body } = await untilAnswered(
        send,
        order([{ sku: 'mask', quantity: 1 }], uuidv7()),
      );
      if (statusCode !== 201 && statusCode !== 409) throw new Error(`Unexpected answer: ${body}`);
      totals[statusCode === 201 ? 'sold' : 'refused']++;
      totals.commits += 1 / Number(headers['server-timing']?.match(/group;desc=(\d+)/)?.[1] ?? 1);
      advanceTo(totals.sold + totals.refused);
    };
    const clients = Array.from({ length: concurrency }, (_, index) =>
      buyFrom(targets[index % instances]?.send as Send),
    );
    return drive({ clients, operations: buyers }).then((run) => timingOf([run]));
  });

  const problems = await discrepancies(service, [DEFAULT_INVENTORY], totals.sold);
  if (totals.sold !== Math.min(stock, buyers))
    problems.unshift(`${totals.sold} were sold instead of ${Math.min(stock, buyers)}`);
  const report = {
    sold: totals.sold,
    refused: totals.refused,
    oversold: Math.max(0, totals.sold - stock),
    commits: naive ? totals.sold : Math.round(totals.commits),
    rate: `${timing.perSecond} a second`,
    'p50/p99': `${timing.p50Ms} / ${timing.p99Ms} ms`,
  };
  for (const [name, value] of Object.entries(report)) console.log(`  ${name.padEnd(9)} ${value}`);
  console.log(
    problems.length === 0 ? 'Exact: the totals and the ledger agree.' : `WRONG:\n  ${problems.join('\n  ')}`,
  );
  if (problems.length > 0) process.exitCode = EXIT_FAILED;
}

const presetHelp = Object.entries(PRESETS).map(
  ([name, { instances, stock, buyers }]) =>
    `${name}: ${instances} instances, ${stock} in stock, ${buyers} buyers`,
);

const program: Command = new Command('npm run loadtest --')
  .description('Races buyers across separate instances on throwaway databases, and verifies the totals.')
  .addOption(
    new Option('--preset <name>', presetHelp.join('; ')).choices(Object.keys(PRESETS)).default('scarce'),
  )
  .option('--stock <units>', "overrides the preset's", flag(numberSetting(0, 10_000_000)))
  .option('--buyers <count>', "overrides the preset's", flag(numberSetting(1, 10_000_000)))
  .option('--instances <count>', "overrides the preset's", flag(numberSetting(1, 32)))
  .option('--concurrency <count>', 'buyers in flight', flag(numberSetting(1, 10_000)), 120)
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
  .action((options: Options) => Lab.run((lab) => runSale(options, lab)));

await runProgram(program);
