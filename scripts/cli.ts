import { readFileSync, statSync } from 'node:fs';
import { resolve } from 'node:path';
import { gunzipSync, gzipSync } from 'node:zlib';
import { Command } from 'commander';
import { type CliReply, type CliRequest, MAX_PACKED_LENGTH } from '../functions/cli.ts';
import { withDatabaseCommands } from '../lib/cli/database-commands.ts';
import { ONLY_THE_OWNER, writeWhole } from '../lib/cli/output.ts';
import { flag, runProgram } from '../lib/cli/terminal.ts';
import { SettingError } from '../lib/service/settings.ts';
import { DEFAULT_REGION, Stage, stageName } from './stage.ts';

/** npm runs a script in the project's folder, wherever it was called. */
const asTyped = (path: string): string => resolve(process.env.INIT_CWD ?? '', path);

/** Where among the arguments a command names its file, as the command's own parser sees it. */
function positionOfFile(args: string[]): number {
  const command = withDatabaseCommands(new Command()).commands.find((each) => each.name() === args[0]);
  if (command?.registeredArguments[0]?.name() !== 'file') return -1;
  const [name] = command.parseOptions(args.slice(1)).operands;
  return args.findIndex(
    (each, index) =>
      index > 0 && each === name && command.parseOptions(args.slice(1, index + 1)).operands.length > 0,
  );
}

function packed(name: string): string {
  if (!statSync(asTyped(name), { throwIfNoEntry: false })?.isFile())
    throw new SettingError(name, 'is not a file on this computer');
  const text = gzipSync(readFileSync(asTyped(name))).toString('base64');
  if (text.length > MAX_PACKED_LENGTH)
    throw new SettingError(name, 'is more than Lambda can take, which is 4.5 MB gzipped');
  return text;
}

/** A file that the command reads or writes is on this computer. */
async function runOn(stage: Stage, args: string[]): Promise<void> {
  const position = positionOfFile(args);
  const name = args[position];
  const request: CliRequest = { args: name ? args.with(position, '-') : args };
  const isInput = args[0] === 'import' || args[0] === 'restore';
  if (name && isInput) request.file = { position, packed: packed(name) };

  const { packedOutput, errors, exitCode } = await stage.invoke<CliReply>('cli', request);
  const output = String(gunzipSync(Buffer.from(packedOutput, 'base64')));
  const target =
    !name || name === '-' || isInput || exitCode !== 0 || args.includes('--help') ? '-' : asTyped(name);
  await writeWhole(target, (write) => write(output).then(() => {}), ONLY_THE_OWNER);
  process.stderr.write(errors);
  process.exitCode = exitCode;
}

await runProgram(
  new Command('npm run cli --')
    .description("Runs a stocklock command, such as import or audit, on a deployed stage's databases.")
    .requiredOption('--stage <name>', 'the stage', flag(stageName))
    .option('--region <name>', "the stage's region", DEFAULT_REGION)
    .argument('<command...>', 'the command with its arguments; `help` lists them')
    .passThroughOptions()
    .action((args: string[], { stage, region }: { stage: string; region: string }) =>
      runOn(Stage.deployed(stage, region), args),
    ),
);
