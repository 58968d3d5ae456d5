import { createReadStream } from 'node:fs';
import { pipeline } from 'node:stream';
import { CsvError, type Options, parse } from 'csv-parse';

/** The file cannot be imported, and the message says why. */
export class FileError extends Error {
  override readonly name = 'FileError';
}

export interface CsvRecord {
  cells: string[];
  /** Where it ends. */
  line: number;
  bytesRead: number;
}

const MAX_ROW_BYTES = 64 * 1024;

export async function* records(path: string, options: Options): AsyncGenerator<CsvRecord> {
  // The parser counts a CRLF inside quotes as two lines.
  let countedTwice = 0;
  const parser = parse({
    ...options,
    bom: true,
    trim: true,
    record_delimiter: ['\r\n', '\n', '\r'],
    relax_column_count: true,
    relax_quotes: true,
    skip_records_with_empty_values: true,
    max_record_size: MAX_ROW_BYTES,
    on_record(cells, { lines, bytes }) {
      for (const cell of cells) if (cell.includes('\r\n')) countedTwice += cell.split('\r\n').length - 1;
      return { cells, line: lines - countedTwice, bytesRead: bytes } satisfies CsvRecord as never;
    },
  });
  try {
    // A failure to read destroys the parser, whose reader then gets the error.
    yield* pipeline(createReadStream(path), parser, () => {});
  } catch (error) {
    if (!(error instanceof CsvError)) throw error;
    throw new FileError(
      `line ${Number(error.lines) - countedTwice}: ${error.message.replace(/ at line \d+/, '')}`,
    );
  }
}
