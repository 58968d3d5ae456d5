import type { LockBackend, LockStatus } from '../lock/backend.ts';
import { StockFailure } from './store.ts';

/** Buyers of what is gone queue apart, so that they cannot fill the queue for everybody else. */
export const lockKey = (inventory: string, isSoldOut: boolean): string =>
  `${isSoldOut ? 'sold-out' : 'inventory'}:${inventory}`;

/** An inventory's locks in use, from every backend that answers. */
export async function locksOf(backends: LockBackend[], inventory: string): Promise<LockStatus[]> {
  const keys = [lockKey(inventory, false), lockKey(inventory, true)];
  const lists = backends.map((backend) => backend.list(keys));
  const answers = await Promise.allSettled(lists);
  await Promise.any(lists).catch(({ errors }: AggregateError) => {
    throw new StockFailure('unavailable', errors[0]);
  });
  return answers.flatMap((answer) => (answer.status === 'fulfilled' ? answer.value : []));
}
