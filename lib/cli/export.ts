import { open, rename, rm, stat } from 'node:fs/promises';
import { FileError } from '../csv/read.ts';
import { writeItems } from '../csv/write.ts';
import type { Stock } from '../stock/reads.ts';
import { describe } from '../stock/store.ts';

/** Never replaces a good file with half of one, or with the empty result of a mistyped inventory. */
export async function exportFile(stock: Stock, inventory: string, file = '-'): Promise<void> {
  if (file === '-') return writeItems(stock, inventory, process.stdout);
  const existing = await stat(file).catch(() => undefined);
  if (existing && !existing.isFile())
    throw new FileError(`${file} is not a regular file; use - for standard output.`);
  if (existing?.size && (await stock.store.items(inventory, '', 1)).length === 0) {
    throw new FileError(
      `The inventory ${JSON.stringify(inventory)} has no items, so ${file} was left as it is.`,
    );
  }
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
