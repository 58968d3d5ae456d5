import type { ParsedRow } from '../csv/read.ts';
import type { ImportRow } from '../stock/commands/import-rows.ts';
import { describe, invalid } from '../stock/errors.ts';
import type { Reader } from '../stock/reader.ts';
import type { StoredItem } from '../stock/records.ts';
import { chainsFrom, type TakesOf } from '../stock/takes.ts';

export type GoodRow = Extract<ParsedRow, { row: ImportRow }>;

/** Each of these rows brings all that it takes into its commit. */
const BATCH_ROWS = 50;

/** The rows that set or clear `takes`. They go in last, each after those that it takes, so no item sells without. */
export class Takers {
  readonly #rows = new Map<string, GoodRow & { depth: number }>();

  consider(parsed: GoodRow, item?: StoredItem): void {
    const { sku, takes } = parsed.row;
    if (takes && (takes.length > 0 || item?.takes.length)) this.#rows.set(sku, { ...parsed, depth: 0 });
  }

  has(sku: string): boolean {
    return this.#rows.has(sku);
  }

  /** Rejects each row that takes an unknown item, makes a cycle or goes too deep. */
  async sort(
    reader: Reader,
    isInFile: (sku: string) => boolean,
    reject: (line: number, problem: string) => void,
  ): Promise<void> {
    const taken = [...this.#rows.values()].flatMap(({ row }) => row.takes ?? []).map(({ sku }) => sku);
    const outside = [...new Set(taken)].filter((sku) => !isInFile(sku));
    const stored = new Map<string, StoredItem | undefined>();
    while (outside.length > 0) {
      for (const [sku, item] of (await reader.shelf(outside.splice(-BATCH_ROWS))).items)
        stored.set(sku, item);
    }
    const takesOf: TakesOf = (sku) => {
      const takes = isInFile(sku) ? (this.#rows.get(sku)?.row.takes ?? []) : stored.get(sku)?.takes;
      if (!takes)
        throw invalid(
          'takes',
          `names ${JSON.stringify(sku)}, which is neither in the file nor in the inventory`,
        );
      return takes;
    };
    for (const [sku, taker] of this.#rows) {
      try {
        taker.depth = Math.max(0, ...chainsFrom([sku], takesOf).map(({ length }) => length));
      } catch (error) {
        reject(taker.line, describe(error));
      }
    }
  }

  *batches(): Generator<GoodRow[]> {
    const rows = [...this.#rows.values()].sort((a, b) => a.depth - b.depth);
    for (let from = 0; from < rows.length; from += BATCH_ROWS) yield rows.slice(from, from + BATCH_ROWS);
  }
}
