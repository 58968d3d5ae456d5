import type { ImportRow } from '../../lib/stock/commands/import-rows.ts';
import { GIVE_UP, sellProcedure, takeFromRow } from './procedure.ts';
import { HOT_SKU } from './tables.ts';

// The hot item is one row for each unit, and a buyer deletes the first that nobody has locked. Shopify describes
// this with a pool of rows that is refilled. Here all rows are made beforehand, which spares the peer that work.

/** More than any run sells. */
const MAX_UNITS = 200_000;

const takeUnit = (n: number): string => `
  IF p_sku${n} = '${HOT_SKU}' THEN
    SET v_version = NULL;
    SELECT version INTO v_version FROM peer_units ORDER BY version LIMIT 1 FOR UPDATE SKIP LOCKED;
    IF v_version IS NULL THEN ${GIVE_UP} END IF;
    DELETE FROM peer_units WHERE version = v_version;
  ELSE
    ${takeFromRow(n)}
  END IF;`;

/** A unit is named by the version of the ledger entry that will sell it. */
export function setUpUnits(items: ImportRow[]): string[] {
  const units = Math.min(MAX_UNITS, items.find(({ sku }) => sku === HOT_SKU)?.available ?? 0);
  const rows = Array.from({ length: units }, (_, index) => `(${index + 2})`);
  return [
    'CREATE TABLE peer_units (version BIGINT PRIMARY KEY)',
    ...(units > 0 ? [`INSERT INTO peer_units VALUES ${rows}`] : []),
    sellProcedure(takeUnit),
  ];
}

/** No sale touches the item's own row, so it is brought up to date for the audit. */
export const COUNT_UNITS = `
  UPDATE stocklock_items, (SELECT COUNT(*) AS units FROM stocklock_ledger WHERE sku = '${HOT_SKU}' AND type = 'sell') AS sales
  SET available = available - units, sold = sold + units, version = version + units WHERE sku = '${HOT_SKU}'`;
