import type { Env } from '../../lib/service/settings.ts';
import type { ImportRow } from '../../lib/stock/commands/import-rows.ts';
import { callProcedure } from './procedure.ts';
import { HOT_SKU, poolFor, SOLD_OUT, type Submit, saleOf } from './tables.ts';

// The hot item is split over rows, so that buyers seldom wait for the same row lock.

const BUCKETS = 64;
const bucketOf = (index: number): string => `${HOT_SKU}#${index % BUCKETS}`;

export function splitIntoBuckets(row: ImportRow): ImportRow[] {
  if (row.sku !== HOT_SKU) return [row];
  return Array.from({ length: BUCKETS }, (_, index) => ({
    sku: bucketOf(index),
    available: Math.floor((row.available + index) / BUCKETS),
  }));
}

/** The stored procedure on a random bucket, and on the next ones while they are empty. */
export function bucketedProcedure(env: Env): Submit {
  const pool = poolFor(env);
  return async (call) => {
    const sale = saleOf(call);
    const first = Math.floor(Math.random() * BUCKETS);
    for (let index = first; index < first + BUCKETS; index++) {
      const lines = sale.lines.map((line) =>
        line.sku === HOT_SKU ? { ...line, sku: bucketOf(index) } : line,
      );
      const outcome = await callProcedure(pool, { ...sale, lines });
      if (outcome !== SOLD_OUT) return outcome;
    }
    return SOLD_OUT;
  };
}
