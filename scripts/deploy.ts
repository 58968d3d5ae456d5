import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { Command, Option } from 'commander';
import * as v from 'valibot';
import { parse } from 'yaml';
import { flag, runProgram } from '../lib/cli/terminal.ts';
import { numberSetting } from '../lib/service/settings.ts';
import { assertOneAccount, concurrencyFor, deployedStack, reserve } from './aws/account.ts';
import { type Choices, choose, type Flags, SIZES, strategyIn } from './aws/choices.ts';
import { fitConcurrency, mysqlConnectionsEach, type Reservations, toLowerFirst } from './aws/concurrency.ts';
import { PLAN_VARIABLE } from './aws/plan.ts';
import * as report from './aws/report.ts';
import { ROOT } from './bundle.ts';
import { SERVERLESS } from './offline.ts';
import { DEFAULT_REGION, DEFAULT_STAGE, Stage, stageName } from './stage.ts';

interface Options extends Flags {
  stage: string;
  region: string;
  yes?: boolean;
  dryRun?: boolean;
}

async function deploy({ stage, region, yes, dryRun, ...flags }: Options): Promise<void> {
  const { env } = process;
  assertOneAccount(env, stage);
  const stack = `stocklock-${stage}`;
  const before = (await deployedStack(stack, region))?.choices;
  const choices = choose(env, flags, before);

  const wanted = wantedConcurrency();
  const { quota, available, reserved } = await concurrencyFor(stack, Object.keys(wanted), region);
  const connectionsEach = mysqlConnectionsEach(strategyIn(env), env.STOCKLOCK_STORE?.trim());
  const fit = fitConcurrency(wanted, { available, connectionsEach, maxConnections: choices.maxConnections });
  const sections = [
    report.rates(fit),
    report.limits(fit, choices, quota, connectionsEach),
    report.billing(choices),
  ];
  console.log(`The plan for ${stack} in ${region}\n\n${sections.join('\n\n')}\n`);
  if (dryRun) return;
  const question = questionFor(choices, before);
  if (question && !yes) await confirm(question);

  await reserve(stack, toLowerFirst(reserved, fit, available), region);
  execFileSync(process.execPath, [SERVERLESS, 'deploy', '--stage', stage, '--region', region], {
    cwd: ROOT,
    env: { ...env, [PLAN_VARIABLE]: JSON.stringify({ choices, fit }) },
    stdio: 'inherit',
  });
  console.log(await Stage.deployed(stage, region).migrateAndCheck());
  const { url = '' } = (await deployedStack(stack, region)) ?? {};
  console.log(`\n${report.addresses(url, stage, region, choices)}`);
}

function wantedConcurrency(): Reservations {
  const functions: Record<string, { reservedConcurrency: number }> = parse(
    readFileSync(join(ROOT, 'serverless.yml'), 'utf8'),
  ).functions;
  return Object.fromEntries(
    Object.entries(functions).map(([name, { reservedConcurrency }]) => [name, reservedConcurrency]),
  );
}

function questionFor({ own }: Choices, before?: Choices): string | undefined {
  if (JSON.stringify(own) === JSON.stringify(before?.own)) return undefined;
  if (!before) return 'Create these databases?';
  return own?.snapshot === before.own?.snapshot
    ? 'Change the databases? They may be down for some minutes.'
    : `Replace the database with ${own?.snapshot}? Orders taken since that snapshot will be gone from it.`;
}

async function confirm(question: string): Promise<void> {
  process.stdout.write(`${question} Type yes to go on: `);
  const lines = createInterface({ input: process.stdin });
  const { value: answer } = await lines[Symbol.asyncIterator]().next();
  lines.close();
  if (answer?.trim() !== 'yes') throw new Error('Nothing was changed. To go on, type yes or pass --yes');
}

const snapshotName = v.pipe(v.string(), v.regex(/^[a-z][\w:-]*$/i, "must be a snapshot's name or ARN"));

await runProgram(
  new Command('npm run deploy --')
    .description('Checks the account, shows the plan, deploys to AWS, migrates the schema and checks health.')
    .option('--stage <name>', 'the stage', flag(stageName), DEFAULT_STAGE)
    .option('--region <name>', 'the region', DEFAULT_REGION)
    .option('--dry-run', 'show the plan, and change nothing')
    .option('--yes', 'create or change databases without asking')
    .optionsGroup("For the stack's own databases. A stage remembers these:")
    .addOption(new Option('--size <name>', 'small at first').choices(Object.keys(SIZES)))
    .option('--multi-az', 'keep a standby of MySQL in a second zone, as it does at first')
    .option('--no-multi-az', 'run MySQL in one zone, at half the cost')
    .option('--snapshot <name>', 'restore MySQL from this RDS snapshot', flag(snapshotName))
    .optionsGroup('For databases that you bring. A stage remembers this:')
    .option(
      '--max-connections <count>',
      'how many MySQL connections the functions may use',
      flag(numberSetting(1, 100_000)),
    )
    .action(deploy),
);
