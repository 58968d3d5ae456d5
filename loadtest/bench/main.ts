import { writeFile } from 'node:fs/promises';
import { Command, InvalidArgumentError, Option } from 'commander';
import { EXIT_FAILED, flag, runProgram } from '../../lib/cli/terminal.ts';
import { numberSetting } from '../../lib/service/settings.ts';
import { CONTENDERS } from '../contenders/index.ts';
import { LOCKS, MUTEXES } from '../contenders/locks.ts';
import { bulkItems, bulkOrders } from './bulk.ts';
import { chart, type Series } from './chart.ts';
import { coldStart } from './cold-start.ts';
import { timeFeatures } from './features.ts';
import { type Conditions, INTERFACES, type Measurement, measure, NOTHING } from './measure.ts';
import { soak } from './soak.ts';
import { LOCK_WORKLOADS, WORKLOADS, type WorkloadName } from './workloads.ts';

interface Options extends Omit<Conditions, 'workload'> {
  workload?: WorkloadName;
  only?: string[];
  json?: boolean;
  chart?: string;
}

const COMPARED: WorkloadName[] = ['hot', 'cart', 'spread'];
const LOCK_CLIENTS = 64;
const CHART_INSTANCES = [1, 4, 16, 64, 256];
const CHART_CONTENDERS = [
  'redis-lock',
  'mysql-lock',
  'bucketed-procedure',
  'stored-procedure',
  'redis-semaphore',
];
const SELLERS = Object.keys(CONTENDERS).filter((name) => !CONTENDERS[name]?.onlyReads);
const OURS = Object.keys(CONTENDERS).filter((name) => !CONTENDERS[name]?.submit);

function contendersFor({ workload, via }: Conditions, only?: string[]): string[] {
  let able = [...COMPARED, 'run-out'].includes(workload) ? SELLERS : OURS;
  if (workload === 'read') able = [...OURS, 'point-select'];
  if (workload === 'lock') able = Object.keys(LOCKS);
  if (workload === 'semaphore') able = Object.keys(LOCKS).filter((name) => !MUTEXES.includes(name));
  if (via === 'offline') able = workload === 'hot' ? [...OURS, NOTHING] : OURS;
  const unable = only?.find((name) => !able.includes(name));
  if (unable) program.error(`${unable} cannot run ${workload} via ${via}; choose from ${able.join(', ')}`);
  return only ?? able;
}

const printRow = (name: string, ...cells: unknown[]): void =>
  console.log(name.padEnd(22) + cells.map((cell) => String(cell).padStart(12)).join(''));

async function compare(conditions: Conditions, { only, json }: Options): Promise<Measurement[]> {
  const contenders = contendersFor(conditions, only);
  if (!json) {
    const { workload, instances, delayMs, via } = conditions;
    console.log(
      `\n${workload}: ${instances} ${via === 'lambda' ? 'instances' : `clients of ${via}`}, ${delayMs} ms added to each round trip`,
    );
    printRow('contender', 'per second', 'p50 ms', 'p99 ms', 'exact');
  }
  const measurements: Measurement[] = [];
  for (const contender of contenders) {
    const measurement = await measure(contender, conditions);
    const { perSecond, p50Ms, p99Ms, exact, seconds } = measurement;
    if (!json)
      printRow(contender, perSecond, p50Ms, p99Ms, exact ?? '-', ...(seconds ? [`in ${seconds} s`] : []));
    if (exact === false) process.exitCode = EXIT_FAILED;
    measurements.push(measurement);
  }
  return measurements;
}

async function drawChart(file: string, options: Options): Promise<void> {
  const { workload = 'hot', only = CHART_CONTENDERS, delayMs } = options;
  const series = only.map((name): Series => ({ name, rates: [] }));
  for (const instances of CHART_INSTANCES) {
    const measurements = await compare({ ...options, workload, instances }, { ...options, only });
    for (const [index, { perSecond }] of measurements.entries()) series[index]?.rates.push(perSecond);
  }
  await writeFile(
    file,
    chart(
      `Orders a second: ${workload} workload, ${delayMs} ms added to each round trip`,
      CHART_INSTANCES,
      series,
    ),
  );
}

async function bench(options: Options): Promise<void> {
  if (options.chart) return drawChart(options.chart, options);
  const workloads = options.workload ? [options.workload] : options.json ? COMPARED.slice(0, 1) : COMPARED;
  for (const workload of workloads) {
    const measurements = await compare({ ...options, workload }, options);
    if (options.json) console.log(JSON.stringify(measurements, null, 2));
  }
  if (workloads === COMPARED && !options.only && options.via === 'lambda') {
    for (const workload of ['lock', 'semaphore'] as const)
      await compare({ ...options, workload, instances: LOCK_CLIENTS }, options);
  }
}

function contenderList(text: string): string[] {
  const known = [...Object.keys(CONTENDERS), NOTHING];
  const names = text.split(',');
  if (names.every((name) => known.includes(name))) return names;
  throw new InvalidArgumentError(`Choose from ${known.join(', ')}.`);
}

const program: Command = new Command('npm run bench --')
  .description(
    'Compares stocklock with other ways to sell, on throwaway databases. Every run verifies its totals.',
  )
  .addOption(
    new Option(
      '--workload <name>',
      `without it: hot, cart, spread, and lock and semaphore with ${LOCK_CLIENTS} clients; for --json, hot`,
    ).choices(Object.keys({ ...WORKLOADS, ...LOCK_WORKLOADS })),
  )
  .option('--instances <count>', 'instances, or HTTP clients of one host', flag(numberSetting(1, 2560)), 256)
  .option('--delay-ms <ms>', 'added to each database round trip', flag(numberSetting(0, 100)), 1)
  .option('--seconds <count>', 'measured, after a warm-up', flag(numberSetting(1, 3600)), 5)
  .option('--warm-up <seconds>', 'of load before the measurement', flag(numberSetting(0, 600)), 5)
  .option('--only <a,b>', 'these contenders', contenderList)
  .addOption(
    new Option('--via <interface>', 'separate instances, or one HTTP host')
      .choices(INTERFACES)
      .default('lambda'),
  )
  .option('--replica', 'give MySQL a semi-synchronous replica, the same delay away')
  .option('--json', 'print an array of results')
  .option('--chart <file>', `measure at ${CHART_INSTANCES.join(', ')} instances and draw an SVG`)
  .action(bench);

program
  .command('bulk')
  .description('time import, export, audit and the reaper')
  .argument('<rows>', 'items, and expired holds', flag(numberSetting(1000, 2_000_000)))
  .action(bulkItems);

program
  .command('data')
  .description('time a search, dump, restore, prune and deletion among many orders')
  .argument('<orders>', 'how many', flag(numberSetting(1000, 2_000_000)))
  .action(bulkOrders);

program
  .command('features')
  .description('time a lone call of each feature, small and large, through each interface')
  .action(timeFeatures);

program
  .command('soak')
  .description("sample a serving instance's memory through a long sale")
  .argument('<seconds>', 'how long', flag(numberSetting(10, 3000)))
  .action(soak);

program
  .command('cold-start')
  .description("compare loading a function's bundle with loading only its drivers")
  .action(coldStart);

await runProgram(program);
