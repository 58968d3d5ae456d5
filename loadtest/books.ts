import type { Service } from '../lib/service/service.ts';
import { audit } from '../lib/stock/audit.ts';
import type { ImportRow } from '../lib/stock/model.ts';
import { itemPages } from '../lib/stock/reads.ts';

export async function stockUp({ submit }: Service, inventory: string, rows: ImportRow[]): Promise<void> {
  for (let from = 0; from < rows.length; from += 1000) {
    await submit({
      inventory,
      action: { type: 'import', importId: 'loadtest', rows: rows.slice(from, from + 1000) },
    });
  }
}

/** Where the store disagrees with itself, or with the units that buyers were told they got. */
export async function discrepancies(
  { store }: Service,
  inventories: string[],
  unitsSold: number,
): Promise<string[]> {
  const found: string[] = [];
  let sold = 0;
  for (const inventory of inventories) {
    await audit(store, inventory, ({ sku, problem }) => found.push(`${sku}: ${problem}`));
    for await (const items of itemPages((after) => store.items(inventory, after, 1000))) {
      for (const item of items) sold += item.sold;
    }
  }
  if (sold !== unitsSold)
    found.push(`buyers were promised ${unitsSold} units, but the store has sold ${sold}`);
  return found;
}
