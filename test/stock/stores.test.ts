import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { holdKeys, scopeOf } from '../../lib/stock/records.ts';
import { blankItem } from '../../lib/stock/rules/items.ts';
import { memoryStore } from '../../lib/stock/stores/memory.ts';
import { allOrders } from '../../lib/stock/stores/scans.ts';
import { commitOf, EXPIRY_PAGE, wanting } from '../../lib/stock/stores/store.ts';
import { serviceFor } from '../support/stock.ts';
import { countBy, times, unique, until } from '../support/world.ts';

// The conformance suite: what every store must do, with no business rule involved.

const stores = { memory: memoryStore() };
for (const store of ['mysql', 'redis']) stores[store] = (await serviceFor({ store })).stock.store;

const ODD = `é "😀" \\' {x}`;
const TALLY = scopeOf(ODD, ODD);
const item = (sku, version = 1) => ({ ...blankItem(sku), version });
const order = (id, version = 1, more = {}) => ({
  version,
  id,
  status: 'held',
  lines: [{ sku: ODD, quantity: 1, remaining: 0 }],
  customer: ODD,
  createdAt: '2020-01-01T00:00:00.000Z',
  expiresAt: '2020-01-01T00:00:01.000Z',
  itemVersions: [1],
  ...more,
});
const entry = (sku, version) => {
  const deltas = { availableDelta: -1e12, heldDelta: 0, soldDelta: 1e12 };
  return { sku, version, at: 1e12, type: 'sell', ...deltas, orderId: 'o', reason: ODD };
};
const receipt = { fingerprint: 'f', attempt: 'a', outcome: { value: ODD } };
const all = async (pages) => (await Array.fromAsync(pages)).flat();

/** Expects each written record at the version before its own, and each written tally at 0. */
function guarded(writes, expect = {}) {
  const commit = commitOf(writes);
  const { items, orders, tallies, receipts } = commit.writes;
  const expected = {
    items: new Map(items.map(({ sku, version }) => [sku, version - 1])),
    orders: new Map(orders.map(({ id, version }) => [id, version - 1])),
    tallies: new Map([...tallies.keys()].map((scope) => [scope, 0])),
    absentReceipts: [...receipts.keys()],
  };
  for (const kind of ['items', 'orders', 'tallies'])
    for (const [key, version] of expect[kind] ?? []) expected[kind].set(key, version);
  const { absentReceipts = [], fromMs = 0, untilMs = commit.expect.untilMs } = expect;
  expected.absentReceipts.push(...absentReceipts);
  return { ...commit, expect: { ...expected, fromMs, untilMs } };
}

for (const [name, store] of Object.entries(stores)) {
  describe(name, () => {
    const FULL_ITEM = {
      ...item(ODD),
      available: 1e12,
      limitPerCustomer: 2,
      saleStartsAt: 1e12,
      paused: true,
      importId: 'i',
    };
    const EVERYTHING = {
      items: [FULL_ITEM],
      orders: [order('o')],
      tallies: new Map([[TALLY, 3]]),
      receipts: new Map([[ODD, receipt]]),
      ledger: [entry(ODD, 1)],
      addedHolds: holdKeys(order('o')),
    };

    async function filled(writes = EVERYTHING) {
      const inventory = unique();
      assert.equal(await store.commit(inventory, guarded(writes)), 'committed');
      return inventory;
    }

    test('what was committed is loaded and read unchanged, in its inventory alone', async () => {
      const inventory = await filled();
      const wanted = wanting({
        items: new Set([ODD, 'none']),
        orders: new Set(['o', 'none']),
        tallies: new Set([TALLY]),
        receipts: new Set([ODD, 'none']),
      });
      for (const get of [store.load, store.read]) {
        const { nowMs, items, orders, tallies, receipts } = await get(inventory, wanted);
        assert.ok(Math.abs(nowMs - Date.now()) < 60_000);
        assert.deepEqual(
          [...items, ...orders, ...tallies, ...receipts],
          [
            [ODD, FULL_ITEM],
            ['none', undefined],
            ['o', order('o')],
            ['none', undefined],
            [TALLY, 3],
            [ODD, receipt],
            ['none', undefined],
          ],
        );
      }
      assert.deepEqual(await store.ledger(inventory, [{ sku: ODD, from: 1, to: 5 }]), [entry(ODD, 1)]);
      assert.equal((await store.load(unique(), wanted)).items.get(ODD), undefined);
    });

    const UNMET = {
      'an item that was only read has moved': [{}, { items: [[ODD, 2]] }],
      'an item that was read as absent exists': [{}, { items: [[ODD, 0]] }],
      'an item that was read is gone': [{}, { items: [['none', 1]] }],
      'a written item has moved': [{ items: [item(ODD, 3)] }],
      'a new item exists': [{ items: [item(ODD, 1)] }],
      'an order that was only read has moved': [{}, { orders: [['o', 2]] }],
      'an order that was read as absent exists': [{}, { orders: [['o', 0]] }],
      'a written order has moved': [{ orders: [order('o', 3)] }],
      'a new order exists': [{ orders: [order('o', 1)] }],
      'a tally that was only read has moved': [{}, { tallies: [[TALLY, 2]] }],
      'a tally that was read as absent exists': [{}, { tallies: [[TALLY, 0]] }],
      'a written tally has moved': [{ tallies: new Map([[TALLY, 9]]) }, { tallies: [[TALLY, 2]] }],
      'a new tally exists': [{ tallies: new Map([[TALLY, 9]]) }],
      'a receipt that was read as absent exists': [{}, { absentReceipts: [ODD] }],
      'a new receipt exists': [{ receipts: new Map([[ODD, receipt]]) }],
      'its time has not come': [{}, { fromMs: Date.now() + 3600_000 }],
      'its time is over': [{}, { untilMs: Date.now() - 1 }],
    };
    for (const [cause, [writes, expect]] of Object.entries(UNMET)) {
      test(`a commit is refused whole when ${cause}`, async () => {
        const inventory = await filled();
        const withBystander = {
          ...writes,
          items: [item('a'), ...(writes.items ?? [])],
          ledger: [entry('a', 1)],
        };
        for (const each of [writes, withBystander])
          assert.equal(await store.commit(inventory, guarded(each, expect)), 'stale');
        assert.deepEqual(await store.items(inventory, '', 10), [FULL_ITEM]);
        assert.deepEqual(await store.ledger(inventory, [{ sku: 'a', from: 1, to: 1 }]), []);
      });
    }

    test('a commit goes through when all that it read and writes is as it expects', async () => {
      const inventory = await filled();
      const reads = {
        items: [
          [ODD, 1],
          ['none', 0],
        ],
        orders: [
          ['o', 1],
          ['none', 0],
        ],
        tallies: [[TALLY, 3]],
        absentReceipts: ['none'],
      };
      assert.equal(await store.commit(inventory, guarded({}, reads)), 'committed');
      const writes = { items: [item(ODD, 2)], orders: [order('o', 2)], tallies: new Map([[TALLY, 0]]) };
      assert.equal(await store.commit(inventory, guarded(writes, reads)), 'committed');
      assert.equal(
        await store.commit(inventory, guarded({ tallies: new Map([[TALLY, 1]]), items: [item(ODD, 3)] })),
        'committed',
      );
      assert.deepEqual(
        [await all(store.tallies(inventory)), await all(allOrders(store, inventory))],
        [[[TALLY, 1]], [order('o', 2)]],
      );
    });

    test('of racing commits on one version, one goes through', async () => {
      for (const writes of [
        { items: [item(ODD, 2)] },
        { orders: [order('o', 2)] },
        { items: [item('new')] },
      ]) {
        const inventory = await filled();
        const verdicts = await Promise.all(times(8, () => store.commit(inventory, guarded(writes))));
        assert.equal(countBy(verdicts).committed, 1);
      }
    });

    test('expired holds are found by scope, a page at a time, until they are removed', async () => {
      const live = order('live', 1, { expiresAt: '2200-01-01T00:00:00.000Z' });
      const others = times(EXPIRY_PAGE, (n) => order(`o${n}`, 1, { customer: 'bob' }));
      const inventory = await filled({
        items: [item(ODD)],
        addedHolds: [order('o'), live, ...others].flatMap(holdKeys),
      });
      const expiredIn = async (...scopes) =>
        (await store.load(inventory, wanting({ expiredHolds: new Set(scopes) }))).expiredHolds.map(
          ({ scope, orderId }) => [scope, orderId],
        );
      assert.deepEqual(await expiredIn(TALLY, scopeOf('other')), [[TALLY, 'o']]);
      assert.equal((await expiredIn(scopeOf(ODD))).length, EXPIRY_PAGE);
      assert.ok((await store.inventoriesToExpire()).includes(inventory));
      await store.commit(
        inventory,
        guarded({ items: [item(ODD, 2)], removedHolds: [order('o'), ...others].flatMap(holdKeys) }),
      );
      assert.deepEqual(await expiredIn(scopeOf(''), TALLY), []);
      assert.deepEqual(new Set(await all(store.holds(inventory))), new Set(holdKeys(live)));
    });

    test('scans page through every record, and items come in byte order', async () => {
      const orders = times(2100, (n) => order(`o${n}`, 1, { customer: `c${n % 7}` }));
      const skus = ['B', 'a', 'a ', 'ｚ', '😀'];
      const inventory = await filled({
        items: skus.toReversed().map((sku) => item(sku)),
        orders,
        tallies: new Map(times(5100, (n) => [scopeOf('a', `c${n}`), 1])),
        addedHolds: orders.flatMap(holdKeys),
      });
      assert.deepEqual(
        (await store.items(inventory, 'B', 3)).map(({ sku }) => sku),
        skus.slice(1, 4),
      );
      assert.deepEqual(
        (await all(allOrders(store, inventory))).map(({ id }) => id).sort(),
        orders.map(({ id }) => id).sort(),
      );
      assert.equal(new Map(await all(store.tallies(inventory))).size, 5100);
      const holds = (await all(store.holds(inventory))).map((hold) => JSON.stringify(hold));
      assert.deepEqual([holds.length, new Set(holds).size], [6300, 6300]);
    });

    test('a receipt is deleted only when it is old enough', async () => {
      const inventory = await filled();
      const isKept = async (olderThanMs) => {
        await all(store.deleteReceipts(olderThanMs));
        return (
          (await store.load(inventory, wanting({ receipts: new Set([ODD]) }))).receipts.get(ODD) !== undefined
        );
      };
      assert.equal(await isKept(3600_000), true);
      await until(async () => !(await isKept(0)));
    });

    test('it has one identity, and a probe leaves no item behind', async () => {
      await store.probe();
      assert.equal((await store.identify()).id, (await store.identify()).id);
      assert.deepEqual(await store.items('\x1fhealth', '', 1), []);
    });
  });
}
