import { createReadStream } from 'node:fs';
import { pipeline } from 'node:stream';
import { CsvError, type Info, parse } from 'csv-parse';
import * as v from 'valibot';
import type { ImportRow } from '../stock/commands/import-rows.ts';
import { type Column, columnNamed } from './cells.ts';

/** The file cannot be imported, and the message says why. */
export class FileError extends Error {
  override readonly name = 'FileError';
}

export type ParsedRow = { line: number; bytesRead: number } & ({ row: ImportRow } | { problem: string });

interface Header {
  delimiter: string;
  line: number;
  /** By position; gaps are columns that the import ignores. */
  columns: (Column | undefined)[];
  headings: string[];
}

const DELIMITERS = [',', ';', '\t', '|'];
const HEADER_WITHIN_LINES = 20;
const MAX_ROW_BYTES = 64 * 1024;

function records(
  path: string,
  delimiter: string,
  to_line?: number,
): AsyncIterable<{ record: string[]; info: Info }> {
  const parser = parse({
    delimiter,
    to_line,
    bom: true,
    info: true,
    trim: true,
    record_delimiter: ['\r\n', '\n', '\r'],
    relax_column_count: true,
    relax_quotes: true,
    skip_records_with_empty_values: true,
    max_record_size: MAX_ROW_BYTES,
  });
  // A failure to read destroys the parser, whose reader then gets the error.
  return pipeline(createReadStream(path), parser, () => {});
}

/** The header is the first line that names both required columns, which also settles the delimiter. */
async function findHeader(path: string): Promise<Header> {
  for (const delimiter of DELIMITERS) {
    try {
      for await (const { record, info } of records(path, delimiter, HEADER_WITHIN_LINES)) {
        const columns = record.map(columnNamed);
        const names = columns.flatMap((column) => column?.name ?? []);
        if (!names.includes('sku') || !names.includes('available')) continue;
        const repeated = names.find((name, index) => names.indexOf(name) !== index);
        if (repeated) throw new FileError(`line ${info.lines}: the column "${repeated}" appears twice`);
        return { delimiter, line: info.lines, columns, headings: record };
      }
    } catch (error) {
      if (!(error instanceof CsvError)) throw error;
    }
  }
  throw new FileError(
    `No header with the columns "sku" and "available" in the first ${HEADER_WITHIN_LINES} lines. ` +
      'The file must be CSV text (not a workbook) in UTF-8, separated by commas, semicolons or tabs.',
  );
}

/** The headings that an import does not know, one of which may be a misspelt setting. */
export async function unknownHeadings(path: string): Promise<string[]> {
  const { headings, columns } = await findHeader(path);
  return headings.filter((heading, index) => !columns[index] && !/^(held|sold|)$/i.test(heading));
}

export async function* readRows(path: string): AsyncGenerator<ParsedRow> {
  const header = await findHeader(path);
  try {
    for await (const { record, info } of records(path, header.delimiter)) {
      if (info.lines > header.line)
        yield { line: info.lines, bytesRead: info.bytes, ...toRow(record, header) };
    }
  } catch (error) {
    throw error instanceof CsvError ? new FileError(`line ${error.lines}: ${error.message}`) : error;
  }
}

function toRow(cells: string[], { columns }: Header): { row: ImportRow } | { problem: string } {
  if (cells.slice(columns.length).some(Boolean)) {
    return {
      problem: `has ${cells.length} cells, but the header has ${columns.length}; quote values that contain the delimiter`,
    };
  }
  const row: Partial<Record<keyof ImportRow, unknown>> = {};
  for (const [index, column] of columns.entries()) {
    if (!column) continue;
    const cell = cells[index] ?? '';
    const result = v.safeParse(column.schema, cell);
    if (!result.success)
      return { problem: `${column.name} ${JSON.stringify(cell.slice(0, 60))} ${result.issues[0].message}` };
    row[column.name] = result.output;
  }
  return { row: row as ImportRow };
}
