const MAX_SHARED_SKUS = 1000;

interface Batch<Result> {
  skus: Set<string>;
  isOpen: boolean;
  result: Promise<Result>;
}

/** Runs `work` once at a time for each inventory. All who arrive meanwhile share its next run. */
export function shared<Result>(
  work: (inventory: string, skus: Set<string>) => Promise<Result>,
): (inventory: string, skus: string[]) => Promise<Result> {
  const latest = new Map<string, Batch<Result>>();

  function openBatch(inventory: string): Batch<Result> {
    const batch: Batch<Result> = {
      skus: new Set(),
      isOpen: true,
      result: Promise.allSettled([latest.get(inventory)?.result])
        .then(() => {
          batch.isOpen = false;
          return work(inventory, batch.skus);
        })
        .finally(() => latest.get(inventory) === batch && latest.delete(inventory)),
    };
    latest.set(inventory, batch);
    return batch;
  }

  return (inventory, skus) => {
    const last = latest.get(inventory);
    const batch = last?.isOpen && last.skus.size < MAX_SHARED_SKUS ? last : openBatch(inventory);
    for (const sku of skus) batch.skus.add(sku);
    return batch.result;
  };
}
