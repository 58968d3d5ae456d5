import { open, rename, rm, stat } from 'node:fs/promises';
import { FileError } from '../csv/records.ts';
import { writeItems } from '../csv/write.ts';
import type { Engine } from '../stock/engine.ts';
import { describe } from '../stock/errors.ts';
import { requireInventory } from './inventory.ts';

/** Never replaces a good file with half of one, or with the empty result of a mistyped inventory. */
export async function exportFile(stock: Engine, inventory: string, file = '-'): Promise<void> {
  await requireInventory(stock, inventory);
  if (file === '-') return writeItems(stock, inventory, process.stdout);
  const existing = await stat(file).catch(() => undefined);
  if (existing && !existing.isFile())
    throw new FileError(`${file} is not a regular file; use - for standard output.`);
  const partial = `${file}.${process.pid}.partial`;
  const handle = await open(partial, 'wx').catch((error: unknown) => {
    throw new FileError(`Cannot write ${file}: ${describe(error)}`);
  });
  try {
    await writeItems(stock, inventory, handle.createWriteStream());
    await rename(partial, file);
  } finally {
    await handle.close();
    await rm(partial, { force: true });
  }
}
