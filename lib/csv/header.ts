import { COLUMNS, type Column } from './cells.ts';
import { FileError, records } from './records.ts';

/** What the user has said of a file's headings. */
export interface Headings {
  /** The heading of a column, by the column's name. */
  column?: Record<string, string>;
  ignore?: string[];
}

export interface Header {
  delimiter: string;
  line: number;
  headings: string[];
  /** By position; gaps are columns that the import does not store. */
  columns: (Column | undefined)[];
  /** The positions of `held` and `sold`. */
  sales: number[];
  unknown: string[];
}

const DELIMITERS = [',', ';', '\t', '|'];
const HEADER_WITHIN_LINES = 20;
const REQUIRED = ['sku', 'available'];

/** What other systems call a column. A required one is read under such a heading, and a setting is asked about. */
const LOOKALIKES: Partial<Record<Column['name'], RegExp>> = {
  sku: /^((variant|product|item)sku|(internal)?reference)$/,
  available: /^(qty|quantity|stock|stock(qty|quantity)|variantinventoryqty|available.+|currentquantity.*)$/,
  limitPerCustomer: /^((purchase|customer)?limit|.+percustomer)$/,
  saleStartsAt: /^(sale)?(starts?|opens?)(at|date|time)?$/,
  saleEndsAt: /^(sale)?(ends?|closes?)(at|date|time)?$/,
  paused: /^(pause|ispaused)$/,
};

const simplified = (heading: string): string => heading.toLowerCase().replace(/[\s_-]/g, '');
const quoted = (text: string): string => JSON.stringify(text);

/** The header is the first line that names both required columns, which also settles the delimiter. */
export async function findHeader(path: string, told: Headings): Promise<Header> {
  let likeliest: string[] = [];
  for (const delimiter of DELIMITERS) {
    const options = { delimiter, to_line: HEADER_WITHIN_LINES, skip_records_with_error: true };
    for await (const { cells, line } of records(path, options)) {
      const meanings = meaningsOf(cells, line, told);
      if (meanings) return { delimiter, line, headings: cells, ...meanings };
      if (cells.length > likeliest.length) likeliest = cells;
    }
  }
  const shown = likeliest.slice(0, 100).map((heading) => quoted(heading.slice(0, 60)));
  throw new FileError(
    `No header with one column for "sku" and one for "available" in the first ${HEADER_WITHIN_LINES} lines. ` +
      (shown.length > 1
        ? `The headings seem to be ${shown.join(', ')}. Name yours with --column sku=HEADING --column available=HEADING.`
        : 'The file must be CSV text (not a workbook) in UTF-8, separated by commas, semicolons or tabs.'),
  );
}

function meaningsOf(
  headings: string[],
  line: number,
  { column: mapped = {}, ignore = [] }: Headings,
): Pick<Header, 'columns' | 'sales' | 'unknown'> | undefined {
  const ignored = new Set(['', ...ignore.map(simplified)]);
  const where = (matches: (name: string) => boolean | undefined): number[] =>
    headings.flatMap((heading, index) =>
      !ignored.has(simplified(heading)) && matches(simplified(heading)) ? index : [],
    );

  const columns: Header['columns'] = headings.map(() => undefined);
  const problems: string[] = [];
  const claimed = Object.values(mapped).map(simplified);
  for (const column of COLUMNS) {
    const { name } = column;
    const exact = where((each) => each === simplified(mapped[name] ?? name));
    const alike =
      exact.length > 0 || mapped[name]
        ? []
        : where((each) => !claimed.includes(each) && LOOKALIKES[name]?.test(each));
    const [position] = REQUIRED.includes(name) && alike.length === 1 ? alike : exact;
    if (position !== undefined) columns[position] = column;
    else if (REQUIRED.includes(name)) return undefined;
    else if (mapped[name]) problems.push(`there is no column ${quoted(mapped[name])}`);
    else {
      for (const heading of alike.map((index) => quoted(headings[index] as string)))
        problems.push(
          `${heading} looks like a setting; pass --column ${name}=${heading} or --ignore ${heading}`,
        );
    }
    if (exact.length > 1) problems.push(`the column "${name}" appears twice`);
  }
  if (problems.length > 0)
    throw new FileError(problems.map((problem) => `line ${line}: ${problem}`).join('\n'));

  const unread = (matches: (name: string) => boolean): number[] =>
    where(matches).filter((index) => !columns[index]);
  const isSales = (name: string): boolean => name === 'held' || name === 'sold';
  return {
    columns,
    sales: unread(isSales),
    unknown: unread((name) => !isSales(name)).map((index) => headings[index] as string),
  };
}
