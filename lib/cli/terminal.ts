import { Presets, SingleBar } from 'cli-progress';
import { type Command, CommanderError, InvalidArgumentError } from 'commander';
import * as v from 'valibot';
import { describe } from '../stock/errors.ts';

export const EXIT_FAILED = 1;
export const EXIT_BAD_INPUT = 2;

/** Runs a command line, with a one-line message and an exit code in place of a stack trace. */
export async function runProgram(program: Command): Promise<void> {
  for (const command of [program, ...program.commands]) command.exitOverride();
  try {
    await program.parseAsync();
  } catch (error) {
    if (error instanceof CommanderError) {
      process.exitCode = error.exitCode === 0 ? 0 : EXIT_BAD_INPUT;
      return;
    }
    console.error(describe(error));
    process.exitCode = ['SettingError', 'FileError', 'InventoryError'].includes((error as Error).name)
      ? EXIT_BAD_INPUT
      : EXIT_FAILED;
  }
}

/** A parser for a flag's value. */
export const flag =
  <Value>(schema: v.GenericSchema<string, Value>) =>
  (text: string): Value => {
    const result = v.safeParse(schema, text);
    if (!result.success) throw new InvalidArgumentError(`It ${result.issues[0].message}.`);
    return result.output;
  };

/** Draws on standard error, and only when that is a terminal. */
export async function withProgress<Result>(
  label: string,
  total: number,
  work: (advanceTo: (done: number) => void) => Promise<Result>,
): Promise<Result> {
  const bar = new SingleBar(
    { format: `${label} {bar} {percentage}%`, clearOnComplete: true },
    Presets.shades_classic,
  );
  bar.start(total, 0);
  try {
    return await work((done) => bar.update(done));
  } finally {
    bar.stop();
  }
}

/** The same for work whose size is not known beforehand. Returns how much it came to. */
export async function withCount(
  label: string,
  work: (add: (count: number) => void) => Promise<void>,
): Promise<number> {
  const bar = new SingleBar({ format: `${label}: {value}`, clearOnComplete: true });
  let count = 0;
  bar.start(Number.MAX_SAFE_INTEGER, 0);
  await work((more) => {
    count += more;
    bar.update(count);
  }).finally(() => bar.stop());
  return count;
}

export const counted = (count: number, noun: string, plural = `${noun}s`): string =>
  `${count.toLocaleString('en-US')} ${count === 1 ? noun : plural}`;
