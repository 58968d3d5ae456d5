import { execFileSync } from 'node:child_process';
import { Command } from 'commander';
import * as v from 'valibot';
import { runProgram } from '../lib/cli/terminal.ts';
import { readSetting, SettingError } from '../lib/service/settings.ts';
import { ROOT } from './bundle.ts';
import { SERVERLESS } from './offline.ts';
import { DEFAULT_REGION, DEFAULT_STAGE, Stage } from './stage.ts';

function requireIds(name: string, prefix: string): void {
  const example = `like ${prefix}-0a1b,${prefix}-2c3d`;
  const list = v.pipe(
    v.string(),
    v.regex(new RegExp(`^${prefix}-\\w+(,${prefix}-\\w+)*$`), `must be a list ${example}`),
  );
  if (!readSetting(process.env, name, list))
    throw new SettingError(name, `is required, ${example}; see docs/aws.md`);
}

await runProgram(
  new Command('npm run deploy --')
    .description('Builds, deploys to AWS, migrates the schema and checks health.')
    .option('--stage <name>', 'the stage', DEFAULT_STAGE)
    .option('--region <name>', 'the region', DEFAULT_REGION)
    .action(async ({ stage, region }: { stage: string; region: string }) => {
      requireIds('STOCKLOCK_SUBNET_IDS', 'subnet');
      requireIds('STOCKLOCK_SECURITY_GROUP_IDS', 'sg');
      execFileSync(process.execPath, [SERVERLESS, 'deploy', '--stage', stage, '--region', region], {
        cwd: ROOT,
        stdio: 'inherit',
      });
      console.log(await Stage.deployed(stage, region).migrateAndCheck());
    }),
);
