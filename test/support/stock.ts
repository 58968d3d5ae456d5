import { discrepancies } from '../../loadtest/books.ts';
import { lab, unique, urls } from './world.ts';

export const STORES = ['mysql', 'redis'];
export const PAIRS = STORES.flatMap((store) =>
  ['redis-lock', 'mysql-lock', 'optimistic', 'pessimistic'].map((strategy) => ({ store, strategy })),
).filter(({ store, strategy }) => store !== 'redis' || strategy !== 'pessimistic');

export const serviceFor = ({ store, strategy }, env = {}) =>
  lab.service({ ...urls, STOCKLOCK_STORE: store, STOCKLOCK_STRATEGY: strategy, ...env });

export const line = (sku, quantity = 1) => ({ sku, quantity });
export const codeOf = (outcome) => outcome.refusal?.code ?? 'ok';

export const callOf = (inventory, command, input, idempotencyKey = unique()) => ({
  id: unique(),
  inventory,
  command,
  input,
  role: 'admin',
  idempotencyKey,
});

/** A fresh inventory whose commands go to each of `services` in turn, as if to separate instances. */
export async function shop(services, stock, inventory = unique()) {
  let turn = 0;
  const submit = (...args) => services[turn++ % services.length].stock.submit(callOf(inventory, ...args));
  for (const [sku, available] of Object.entries(stock)) await submit('setItem', { sku, available });
  return {
    inventory,
    submit,
    order: (lines, extra, key) => submit(extra?.ttlSeconds ? 'hold' : 'deduct', { lines, ...extra }, key),
    async counts(sku) {
      const items = await services[0].stock.store.items(inventory, '', 1000);
      const { available, held, sold } = items.find((item) => item.sku === sku);
      return { available, held, sold };
    },
    problems: (unitsSold) => discrepancies(services[0], [inventory], unitsSold),
  };
}
