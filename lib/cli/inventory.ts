import type { Engine } from '../stock/engine.ts';

class UnknownInventoryError extends Error {
  override readonly name = 'UnknownInventoryError';
}

/** An inventory exists once it has an item, so an empty one is most likely a mistyped name. */
export async function requireInventory({ store }: Engine, inventory: string): Promise<void> {
  if ((await store.items(inventory, '', 1)).length > 0) return;
  throw new UnknownInventoryError(
    `The inventory ${JSON.stringify(inventory)} has no items. Is its name right?`,
  );
}
