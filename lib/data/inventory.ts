import type { StoreReads } from '../stock/stores/store.ts';

export class InventoryError extends Error {
  override readonly name = 'InventoryError';
}

/** An inventory exists once it has an item, so an empty one is most likely a mistyped name. */
export async function requireInventory(store: StoreReads, inventory: string): Promise<void> {
  if ((await store.items(inventory, '', 1)).length > 0 || (await store.state(inventory)).task) return;
  throw new InventoryError(`The inventory ${JSON.stringify(inventory)} has no items. Is its name right?`);
}
