import { readFileSync, statSync } from 'node:fs';
import { resolve } from 'node:path';
import { gunzipSync, gzipSync } from 'node:zlib';
import { Command } from 'commander';
import { type CliReply, type CliRequest, MAX_PACKED_LENGTH } from '../functions/cli.ts';
import { flag, runProgram } from '../lib/cli/terminal.ts';
import { SettingError } from '../lib/service/settings.ts';
import { DEFAULT_REGION, Stage, stageName } from './stage.ts';

/** npm runs a script in the project's folder, wherever it was called. */
const asTyped = (path: string): string => resolve(process.env.INIT_CWD ?? '', path);

function fileIn([command = '', ...rest]: string[]): CliRequest['file'] {
  if (!['import', 'restore'].includes(command) || rest.includes('--help')) return undefined;
  const name = rest.find((each) => statSync(asTyped(each), { throwIfNoEntry: false })?.isFile());
  if (!name) throw new SettingError(command, 'needs the name of a file on this computer');
  const packed = gzipSync(readFileSync(asTyped(name))).toString('base64');
  if (packed.length > MAX_PACKED_LENGTH)
    throw new SettingError(name, 'is more than Lambda can take, which is 4.5 MB gzipped');
  return { position: rest.indexOf(name) + 1, packed };
}

await runProgram(
  new Command('npm run cli --')
    .description("Runs a stocklock command, such as import or audit, on a deployed stage's databases.")
    .requiredOption('--stage <name>', 'the stage', flag(stageName))
    .option('--region <name>', "the stage's region", DEFAULT_REGION)
    .argument('<command...>', 'the command with its arguments; `help` lists them')
    .passThroughOptions()
    .action(async (args: string[], { stage, region }: { stage: string; region: string }) => {
      const request: CliRequest = { args, file: fileIn(args) };
      const reply = await Stage.deployed(stage, region).invoke<CliReply>('cli', request);
      process.stdout.write(gunzipSync(Buffer.from(reply.packedOutput, 'base64')));
      process.stderr.write(reply.errors);
      process.exitCode = reply.exitCode;
    }),
);
