import { open, rename, rm, stat } from 'node:fs/promises';
import { promisify } from 'node:util';
import { FileError } from '../csv/records.ts';
import { describe } from '../stock/errors.ts';

export const ONLY_THE_OWNER = 0o600;

export type Write = (text: string) => Promise<unknown>;

/** Writes to a file, or for `-` to standard output. It never replaces a good file with half of one. */
export async function writeWhole(
  file: string,
  fill: (write: Write) => Promise<void>,
  mode?: number,
): Promise<void> {
  if (file === '-') {
    // A failure also reaches the write that it affects.
    process.stdout.on('error', () => {});
    return fill(promisify<string>(process.stdout.write).bind(process.stdout));
  }
  const existing = await stat(file).catch(() => undefined);
  if (existing && !existing.isFile())
    throw new FileError(`${file} is not a regular file; use - for standard output.`);
  const partial = `${file}.${process.pid}.partial`;
  const handle = await open(partial, 'wx', mode).catch((error: unknown) => {
    throw new FileError(`Cannot write ${file}: ${describe(error)}`);
  });
  try {
    await fill((text) => handle.writeFile(text));
    await handle.sync();
    await rename(partial, file);
  } finally {
    await handle.close();
    await rm(partial, { force: true });
  }
}
