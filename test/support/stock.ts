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

/** A fresh inventory whose commands go to each of `services` in turn, as if to separate instances. */
export async function shop(services, stock, inventory = unique()) {
  let turn = 0;
  const submit = (action, key = unique()) =>
    services[turn++ % services.length].submit({
      inventory,
      action,
      receipt: { key, fingerprint: 'same', attempt: Math.random() },
    });
  for (const [sku, available] of Object.entries(stock)) await submit({ type: 'set', sku, available });
  const order = (lines, extra, key) => submit({ type: 'order', orderId: unique(), lines, ...extra }, key);
  return {
    inventory,
    submit,
    order,
    async counts(sku) {
      const { available, held, sold } = (await services[0].store.items(inventory, '', 1000)).find(
        (item) => item.sku === sku,
      );
      return { available, held, sold };
    },
    problems: (unitsSold) => discrepancies(services[0], [inventory], unitsSold),
  };
}
