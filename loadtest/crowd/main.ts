import { fork } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Command, Option } from 'commander';
import { EXIT_FAILED, flag, runProgram } from '../../lib/cli/terminal.ts';
import { numberSetting } from '../../lib/service/settings.ts';
import type { ImportRow } from '../../lib/stock/commands/import-rows.ts';
import { configureItem, confirm, hold } from '../../lib/stock/commands/index.ts';
import { STORES } from '../../lib/stock/strategies.ts';
import { DEFAULT_INVENTORY } from '../../lib/stock/text.ts';
import { stockUp } from '../books.ts';
import { type Call, httpClient, order } from '../client.ts';
import { Lab } from '../lab.ts';
import type { Crowd } from './members.ts';

interface Options extends Pick<Crowd, 'buyers' | 'readers'> {
  instances: number;
  store: string;
  strategy: string;
}

const STATES: Record<string, Omit<ImportRow, 'sku'>> = {
  closed: { available: 1000, saleStartsAt: Date.UTC(2999, 0) },
  'nearly empty': { available: 10 },
  'sold out': { available: 0 },
};
const SECONDS = 14;
const HOLDS = 100;
const PAUSES = 20;
const OTHER_BUYERS = 50;
const MARGIN_MS = 2000;
const OTHER = [{ sku: 'other', quantity: 1 }];

async function run(
  lab: Lab,
  state: string,
  { buyers, readers, instances, store, strategy }: Options,
): Promise<void> {
  const env = {
    STOCKLOCK_MYSQL_URL: (await lab.mysql()).url,
    STOCKLOCK_REDIS_URL: (await lab.redis()).url,
    STOCKLOCK_STORE: store,
    STOCKLOCK_STRATEGY: strategy,
  };
  const items = [
    { sku: 'hot', available: 0, ...STATES[state] },
    ...['other', 'paused'].map((sku) => ({ sku, available: 1000 })),
  ];
  await stockUp(await lab.service(env), DEFAULT_INVENTORY, items);
  const ports = (await Promise.all(Array.from({ length: instances }, () => lab.serve(env)))).map(
    ({ port }) => port,
  );
  const hosts = ports.map((port) => httpClient(port));
  for (const { close } of hosts) lab.onClose(close);
  const send = (index: number, call: Call): ReturnType<(typeof hosts)[number]['send']> =>
    (hosts[index % instances] as (typeof hosts)[number]).send(call);

  const holds: { id: string; expiresAt: string }[] = await Promise.all(
    Array.from({ length: HOLDS }, async (_, index) => {
      const body = { lines: OTHER, ttlSeconds: 4 + (index % (SECONDS - 2)) };
      return JSON.parse((await send(index, { route: hold, body })).body);
    }),
  );
  const crowd = fork(join(import.meta.dirname, 'members.ts'), [
    JSON.stringify({ ports, buyers, readers, seconds: SECONDS }),
  ]);
  lab.onClose(() => crowd.kill());
  await once(crowd, 'message');
  const crowdAnswers = once(crowd, 'message');

  /** Each call is sent once, with no retry, at its time. */
  async function report(name: string, calls: [atMs: number, Call][]): Promise<string> {
    const endings = await Promise.all(
      calls.map(async ([atMs, call], index) => {
        await sleep(Math.max(0, atMs - Date.now()));
        const sentAtMs = performance.now();
        const response = await send(index, call).catch(() => undefined);
        return {
          isOk: response !== undefined && response.statusCode < 300,
          tookMs: performance.now() - sentAtMs,
        };
      }),
    );
    const succeeded = endings.filter(({ isOk }) => isOk).length;
    if (succeeded < calls.length) process.exitCode = EXIT_FAILED;
    return `  ${name}: ${succeeded} of ${calls.length}, the slowest in ${Math.round(Math.max(...endings.map(({ tookMs }) => tookMs)))} ms`;
  }
  const spread = (count: number, call: Call): [number, Call][] =>
    Array.from({ length: count }, (_, index) => [
      Date.now() + ((index + 1) * SECONDS * 1000) / (count + 1),
      call,
    ]);

  const reports = await Promise.all([
    report(
      'confirms',
      holds.map(({ id, expiresAt }) => [
        Date.parse(expiresAt) - MARGIN_MS,
        { route: confirm, params: { id } },
      ]),
    ),
    report(
      'pauses',
      spread(PAUSES, { route: configureItem, params: { sku: 'paused' }, body: { paused: true } }),
    ),
    report('buyers of another item', spread(OTHER_BUYERS, order(OTHER))),
  ]);
  const [answers] = await crowdAnswers;
  console.log(
    `${state}\n${reports.join('\n')}\n  the crowd: ${Object.entries(answers)
      .sort()
      .map((each) => each.join(': '))
      .join(', ')}`,
  );
}

await runProgram(
  new Command('npm run crowd --')
    .description(
      'Sends confirms, pauses and other orders while a crowd fights over an item that it cannot have.',
    )
    .option('--buyers <count>', 'of the one item', flag(numberSetting(0, 20_000)), 8000)
    .option('--readers <count>', 'of the one item', flag(numberSetting(0, 20_000)), 2000)
    .option('--instances <count>', 'of `stocklock serve`', flag(numberSetting(1, 8)), 2)
    .addOption(new Option('--store <name>', 'where stock lives').choices(STORES).default('mysql'))
    .addOption(
      new Option('--strategy <name>', 'the lock').choices(['redis-lock', 'mysql-lock']).default('redis-lock'),
    )
    .action(async (options: Options) => {
      for (const state of Object.keys(STATES)) await Lab.run((lab) => run(lab, state, options));
    }),
);
