import { Command } from 'commander';
import { readPort } from '../lib/cli/ports.ts';
import { runProgram } from '../lib/cli/terminal.ts';
import { DEFAULT_REGION, Stage } from './stage.ts';

await runProgram(
  new Command('npm run reap --')
    .description('Invokes the reap function and prints what it removed.')
    .option('--stage <name>', 'a deployed stage; without it, the one that `npm start` is running')
    .option('--region <name>', "the stage's region", DEFAULT_REGION)
    .action(async ({ stage, region }: { stage?: string; region: string }) => {
      const target = stage ? Stage.deployed(stage, region) : Stage.offline(readPort('LAMBDA_PORT'));
      console.log(JSON.stringify(await target.invoke('reap')));
    }),
);
