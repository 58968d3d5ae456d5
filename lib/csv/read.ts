import * as v from 'valibot';
import type { ImportRow } from '../stock/commands/import-rows.ts';
import type { Header } from './header.ts';
import { records } from './records.ts';

/** `hasSales` says that the file shows units held or sold. */
type Row = { row: ImportRow; hasSales: boolean } | { problem: string };
export type ParsedRow = { line: number; bytesRead: number } & Row;

export async function* readRows(path: string, header: Header): AsyncGenerator<ParsedRow> {
  for await (const { cells, line, bytesRead } of records(path, { delimiter: header.delimiter })) {
    if (line > header.line) yield { line, bytesRead, ...toRow(cells, header) };
  }
}

/** A stray quote at the start of a cell runs on to the next quote. Both ends of that cell then complete a row. */
function hasSwallowedRows(cells: string[], { delimiter, headings }: Header): boolean {
  return cells.some((cell, index) => {
    if (!/[\r\n]/.test(cell)) return false;
    const widths = cell.split(/[\r\n]+/).map((text) => text.split(delimiter).length);
    const [first = 0, last = 0] = [widths[0], widths.at(-1)];
    return index + first === headings.length && last + cells.length - index - 1 === headings.length;
  });
}

function toRow(cells: string[], header: Header): Row {
  const { columns, sales } = header;
  if (hasSwallowedRows(cells, header)) {
    return {
      problem: 'ends a quoted cell that seems to have swallowed the rows above; look there for a stray quote',
    };
  }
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
  return { row: row as ImportRow, hasSales: sales.some((index) => /[1-9]/.test(cells[index] ?? '')) };
}
