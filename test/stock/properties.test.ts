import assert from 'node:assert/strict';
import { test } from 'node:test';
import fc from 'fast-check';
import { nowMs } from '../../lib/clock.ts';
import { ALL } from '../../lib/stock/model.ts';
import { settle } from '../../lib/stock/settle.ts';
import { discrepancies } from '../../loadtest/books.ts';
import { STORES, serviceFor } from '../support/stock.ts';
import { unique } from '../support/world.ts';

const services = await Promise.all(STORES.map((store) => serviceFor({ store })));
const SKUS = ['a', 'A', 'é "😀"'];
/** In the future, so that the stores see no expired hold of their own accord and the test's clock decides. */
const START_MS = Date.UTC(2100, 0, 1);

const sku = fc.constantFrom(...SKUS);
const lines = fc.array(fc.record({ sku, quantity: fc.integer({ min: 1, max: 3 }) }), {
  minLength: 1,
  maxLength: 3,
});
const optional = (arbitrary) => fc.option(arbitrary, { nil: undefined, freq: 2 });
const ofType = (type, fields) => fc.record({ type: fc.constantFrom(...type.split(' ')), ...fields });
const earlierOrder = fc.nat(5);
const time = fc.option(fc.nat(8).map((seconds) => START_MS + seconds * 1000));

const action = fc.oneof(
  {
    weight: 6,
    arbitrary: ofType('order', {
      lines,
      customer: fc.constantFrom('ann', 'bob', 'ann', undefined),
      holdSeconds: optional(fc.integer({ min: 1, max: 3 })),
    }),
  },
  { weight: 4, arbitrary: ofType('confirm cancel', { earlierOrder }) },
  { weight: 2, arbitrary: ofType('return', { earlierOrder, lines }) },
  { weight: 1, arbitrary: ofType('adjust', { sku, delta: fc.integer({ min: -5, max: 9 }) }) },
  {
    weight: 1,
    arbitrary: ofType('set', { sku, available: fc.nat(9), expectedVersion: optional(fc.nat(4)) }),
  },
  {
    weight: 1,
    arbitrary: ofType('configure', {
      sku,
      settings: fc.record(
        {
          limitPerCustomer: fc.option(fc.integer({ min: 1, max: 5 })),
          saleEndsAtMs: time,
          paused: fc.boolean(),
        },
        { requiredKeys: [] },
      ),
    }),
  },
);
/** Groups, a second apart. A step may repeat an earlier one, key and all. */
const history = fc.array(
  fc.array(fc.record({ action, repeats: fc.option(fc.nat(20), { freq: 2 }) }), {
    minLength: 1,
    maxLength: 10,
    size: 'max',
  }),
  { minLength: 2, maxLength: 6, size: 'max' },
);

function toGroups(steps) {
  const earlier = [];
  const orderIds = [];
  const stock = SKUS.map((each) => ({ action: { type: 'set', sku: each, available: 8 } }));
  return [stock, ...steps].map((group) =>
    group.map(({ action: { earlierOrder: back, ...fields }, repeats }) => {
      if (repeats < 6 && repeats !== null && earlier.at(-1 - repeats)) {
        const { action: again, receipt } = earlier.at(-1 - repeats);
        return { action: again, receipt: { ...receipt, attempt: 2 } };
      }
      if (fields.type === 'order') orderIds.push(`order ${earlier.length}`);
      const orderId = fields.sku ? undefined : (orderIds.at(-1 - (back ?? 0)) ?? 'none');
      earlier.push({
        action: { ...fields, orderId },
        receipt: { key: `key ${earlier.length}`, fingerprint: '', attempt: 1 },
      });
      return earlier.at(-1);
    }),
  );
}

async function play(service, groups, isOneByOne) {
  const inventory = unique();
  const outcomes = [];
  for (const [second, group] of groups.entries()) {
    const load = async (_, wanted) => {
      const orderIds = groups.flat().flatMap(({ action: { orderId } }) => orderId ?? []);
      const { snapshot, commit } = await service.store.load(inventory, {
        ...wanted,
        orderIds: new Set(orderIds),
      });
      return { commit, snapshot: { ...snapshot, nowMs: START_MS + second * 1000 } };
    };
    for (const commands of isOneByOne ? group.map((command) => [command]) : [group]) {
      outcomes.push(...(await settle(load, commands, { deadlineMs: nowMs() + 30_000 })));
    }
  }
  const items = await service.store.items(inventory, ALL, 10);
  const ledger = await service.store.ledger(
    inventory,
    items.map(({ sku: each, version }) => ({ sku: each, from: 1, to: version })),
  );
  const sold = items.reduce((sum, item) => sum + item.sold, 0);
  assert.deepEqual(await discrepancies(service, [inventory], sold), []);
  return JSON.parse(JSON.stringify({ outcomes, items, ledger }));
}

test('the stores agree, nothing is negative, units are conserved, and a group equals its commands one by one', async () => {
  const seen = new Set();
  const property = fc.asyncProperty(history, async (steps) => {
    const groups = toGroups(steps);
    const [first, ...others] = await Promise.all(
      services.flatMap((service) => [play(service, groups, false), play(service, groups, true)]),
    );
    for (const other of others) assert.deepEqual(other, first);

    for (const { sku: each, available, held, sold } of first.items) {
      const counts = { available: 0, held: 0, sold: 0 };
      let supplied = 0;
      for (const entry of first.ledger.filter((candidate) => candidate.sku === each)) {
        for (const name of Object.keys(counts)) counts[name] += entry[name];
        assert.ok(Object.values(counts).every((count) => count >= 0));
        if (entry.type === 'set' || entry.type === 'adjust') supplied += entry.available;
        seen.add(entry.type);
      }
      assert.equal(available + held + sold, supplied);
    }
    for (const { refusal, replayed } of first.outcomes) seen.add(replayed ? 'replayed' : refusal?.code);
  });
  await fc.assert(property, { seed: Number(process.env.SEED ?? 2027), numRuns: 120 });

  const expected =
    'sell hold confirm cancel expire return replayed not-on-sale limit-exceeded insufficient-stock version-conflict hold-expired invalid-transition';
  assert.deepEqual(
    expected.split(' ').filter((kind) => !seen.has(kind)),
    [],
  );
});
