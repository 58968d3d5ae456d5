import { createHash } from 'node:crypto';
import { createReadStream, createWriteStream } from 'node:fs';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { InvalidArgumentError } from 'commander';
import { COLUMNS } from '../csv/cells.ts';
import { findHeader, type Header, type Headings } from '../csv/header.ts';
import { type ParsedRow, readRows } from '../csv/read.ts';
import { FileError } from '../csv/records.ts';
import { planRow } from '../stock/commands/import-rows.ts';
import type { Engine } from '../stock/engine.ts';
import { describe } from '../stock/errors.ts';
import {
  describeChange,
  emptyTotals,
  MAX_PROBLEMS_SHOWN,
  noticesOn,
  problemOf,
  record,
  summary,
  type Totals,
  whyNotNew,
} from './import-report.ts';
import { type GoodRow, Takers } from './import-takes.ts';
import { counted, EXIT_FAILED, withProgress } from './terminal.ts';

export interface ImportOptions extends Headings {
  inventory: string;
  dryRun?: boolean;
  skipConflicts?: boolean;
  skipInvalid?: boolean;
}

interface Job extends ImportOptions {
  stock: Engine;
  path: string;
  bytes: number;
  importId: string;
  header: Header;
  takers: Takers;
  /** The lines that the check has rejected. */
  badLines: Set<number>;
}

/** Small enough that a sale in the same inventory hardly notices a batch. */
const BATCH_ROWS = 500;
const MAX_ROWS = 2_000_000;
const MAX_FILE_BYTES = 512 * 1024 * 1024;

/** Adds one `--column name=heading` to those before it. */
export function withHeading(pair: string, earlier: Headings['column']): Headings['column'] {
  const [, name, heading] = pair.match(/^(\w+)=(.+)$/s) ?? [];
  const names = COLUMNS.map((column) => column.name);
  if (heading && names.some((each) => each === name)) return { ...earlier, [name as string]: heading };
  throw new InvalidArgumentError(`Give it as name=heading, with one of these names: ${names.join(', ')}.`);
}

/** Checks the whole file against the store first, so that a bad row or a conflict imports nothing. */
export async function importFile(stock: Engine, source: string, options: ImportOptions): Promise<void> {
  const folder = await mkdtemp(join(tmpdir(), 'stocklock-import-'));
  try {
    const path = join(folder, 'stock.csv');
    const copied = await copyAside(source, path);
    const header = await findHeader(path, options);
    const job: Job = {
      ...options,
      ...copied,
      stock,
      path,
      header,
      takers: new Takers(),
      badLines: new Set(),
    };
    for (const notice of noticesOn(header)) console.error(notice);
    const planned = await withProgress('Checking', job.bytes, (advanceTo) => check(job, advanceTo));
    const badRows = counted(job.badLines.size, 'bad row');
    if (job.badLines.size > 0 && !job.skipInvalid)
      throw new FileError(`${badRows}; nothing was imported. Pass --skip-invalid to import the rest.`);
    const skipped = job.badLines.size > 0 ? `, ${badRows} skipped` : '';
    if (planned.conflict > 0 && !job.skipConflicts) {
      throw new Error(
        `${counted(planned.conflict, 'conflict')}; nothing was imported. Export again, or pass --skip-conflicts to import the rest.`,
      );
    }
    if (job.dryRun) return console.log(`Dry run: ${summary(planned)}${skipped}.`);
    const done = await withProgress('Importing', job.bytes, (advanceTo) => apply(job, advanceTo));
    console.log(`Imported: ${summary(done)}${skipped}.`);
    if (done.invalid > 0 || (done.conflict > 0 && !job.skipConflicts)) process.exitCode = EXIT_FAILED;
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}

/** The file is read twice, and must not change in between. Its hash names the import. */
async function copyAside(source: string, path: string): Promise<{ bytes: number; importId: string }> {
  const hash = createHash('sha256');
  let bytes = 0;
  async function* measure(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
    for await (const chunk of chunks) {
      bytes += chunk.length;
      if (bytes > MAX_FILE_BYTES) throw new Error('it is larger than 512 MiB; split it');
      hash.update(chunk);
      yield chunk;
    }
  }
  await pipeline(
    source === '-' ? process.stdin : createReadStream(source),
    measure,
    createWriteStream(path),
  ).catch((error: unknown) => {
    throw new FileError(`Cannot read ${source}: ${describe(error)}`);
  });
  return { bytes, importId: hash.digest('base64url').slice(0, 22) };
}

async function check(job: Job, advanceTo: (bytes: number) => void): Promise<Totals> {
  const totals = emptyTotals();
  const reader = job.stock.reader(job.inventory);
  const firstLines = new Map<string, number>();
  const reject = (line: number, problem: string): void => {
    job.badLines.add(line);
    if (job.skipInvalid || job.badLines.size <= MAX_PROBLEMS_SHOWN) console.error(`line ${line}: ${problem}`);
  };

  const isGood = (parsed: ParsedRow): parsed is GoodRow => {
    if (firstLines.size >= MAX_ROWS)
      throw new FileError(`The file has more than ${counted(MAX_ROWS, 'row')}; split it.`);
    if ('problem' in parsed) {
      reject(parsed.line, parsed.problem);
      return false;
    }
    const firstLine = firstLines.get(parsed.row.sku);
    if (firstLine) reject(parsed.line, `sku ${JSON.stringify(parsed.row.sku)} is also on line ${firstLine}`);
    else firstLines.set(parsed.row.sku, parsed.line);
    // Nobody knows which of the two is right.
    if (firstLine && job.skipInvalid) job.badLines.add(firstLine);
    return !firstLine;
  };

  await inBatches(job, isGood, async (batch) => {
    const items = await reader.items(batch.map(({ row }) => row.sku));
    const changes: string[] = [];
    for (const parsed of batch) {
      const { line, row } = parsed;
      const item = items.get(row.sku);
      const [verdict, wished] = planRow(item, row, job.importId);
      const flaw = verdict === 'invalid' ? problemOf(verdict, row, wished) : !item && whyNotNew(parsed);
      if (flaw) {
        reject(line, flaw);
        continue;
      }
      record(totals, verdict, line, problemOf(verdict, row));
      job.takers.consider(parsed, item);
      if (job.dryRun && (verdict === 'create' || verdict === 'update'))
        changes.push(describeChange(item, wished));
    }
    if (changes.length > 0) console.log(changes.join('\n'));
    advanceTo((batch.at(-1) as GoodRow).bytesRead);
  });
  await job.takers.sort(reader, (sku) => firstLines.has(sku), reject);
  return totals;
}

async function apply(job: Job, advanceTo: (bytes: number) => void): Promise<Totals> {
  const { stock, inventory, importId, skipConflicts, takers, badLines } = job;
  const totals = emptyTotals();
  async function importBatch(given: GoodRow[]): Promise<void> {
    const batch = given.filter(({ line }) => !badLines.has(line));
    const rows = batch.map(({ row }) => row);
    const verdicts = await stock.run(inventory, 'importRows', { importId, rows }).catch((cause: unknown) => {
      throw new Error(`Stopped at line ${batch[0]?.line}; run the same import again to finish it`, { cause });
    });
    for (const [index, verdict] of verdicts.entries()) {
      const { line, row } = batch[index] as GoodRow;
      record(
        totals,
        verdict,
        line,
        skipConflicts && verdict === 'conflict' ? undefined : problemOf(verdict, row),
      );
    }
  }

  const isPlain = (parsed: ParsedRow): parsed is GoodRow => 'row' in parsed && !takers.has(parsed.row.sku);
  await inBatches(job, isPlain, async (batch) => {
    await importBatch(batch.map((parsed) => ({ ...parsed, row: { ...parsed.row, takes: undefined } })));
    advanceTo((batch.at(-1) as GoodRow).bytesRead);
  });
  for (const batch of takers.batches()) await importBatch(batch);
  return totals;
}

/** Parses the next batch while the database works on the last one. */
async function inBatches(
  { path, header }: Job,
  isGood: (parsed: ParsedRow) => parsed is GoodRow,
  work: (batch: GoodRow[]) => Promise<void>,
): Promise<void> {
  let batch: GoodRow[] = [];
  let running = Promise.resolve();
  for await (const parsed of readRows(path, header)) {
    if (!isGood(parsed) || batch.push(parsed) < BATCH_ROWS) continue;
    await running;
    running = work(batch);
    // It is awaited only after more parsing, and must not count as unhandled until then.
    running.catch(() => {});
    batch = [];
  }
  await running;
  if (batch.length > 0) await work(batch);
}
