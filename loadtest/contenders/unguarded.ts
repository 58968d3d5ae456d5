import type { Service } from '../../lib/service/service.ts';
import type { Env } from '../../lib/service/settings.ts';
import { type Load, wanting } from '../../lib/stock/store.ts';
import { optimisticStrategy, type Submit } from '../../lib/stock/strategies.ts';

/** Wrong on purpose, to show that the chaos checker can fail: a stale decision overwrites whatever came since. */
export function unguarded(_: Env, { store }: Service): Submit {
  const load: Load = async (inventory, wanted) => ({
    snapshot: (await store.load(inventory, wanted)).snapshot,
    async commit(changes) {
      const latest = await store.load(inventory, wanting({ skus: wanted.skus }));
      for (const change of changes.items) {
        const missed = (latest.snapshot.items.get(change.item.sku)?.version ?? 0) - change.previousVersion;
        change.previousVersion += missed;
        change.item.version += missed;
        for (const entry of changes.ledger) if (entry.sku === change.item.sku) entry.version += missed;
      }
      return latest.commit(changes);
    },
  });
  return optimisticStrategy({ ...store, load });
}
