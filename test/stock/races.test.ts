import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { nowMs } from '../../lib/clock.ts';
import { reap } from '../../lib/stock/reap.ts';
import { codeOf, line, PAIRS, serviceFor, shop } from '../support/stock.ts';
import { countBy, times, until } from '../support/world.ts';

const codes = async (outcomes) => countBy((await Promise.all(outcomes)).map(codeOf));

/** Tries again when it is told 503, as a client would. Without a lock, a slow machine says so often. */
function patient(service) {
  const submit = (call) =>
    service.stock
      .submit(call)
      .catch((error) => (error.status === 503 ? submit(call) : Promise.reject(error)));
  return { ...service, stock: { ...service.stock, submit } };
}

const fleets = await Promise.all(
  PAIRS.map((pair) => Promise.all(times(3, () => serviceFor(pair).then(patient)))),
);

for (const [index, pair] of PAIRS.entries()) {
  const services = fleets[index];

  describe(`${pair.store} store, ${pair.strategy}`, () => {
    test('120 buyers race for 4, and exactly 4 succeed', async () => {
      const { order, problems } = await shop(services, { mask: 4 });
      assert.deepEqual(await codes(times(120, () => order([line('mask')]))), {
        ok: 4,
        'insufficient-stock': 116,
      });
      assert.deepEqual(await problems(4), []);
    });

    test('lines of one SKU count together, and an order is all or nothing', async () => {
      const { order, counts } = await shop(services, { a: 1, b: 5 });
      const { refusal } = await order([line('b'), line('a'), line('a')]);
      assert.deepEqual(refusal.lines, [{ sku: 'a', requested: 2, available: 1 }]);
      assert.equal((await counts('b')).available, 5);
    });

    test('orders that name two items in opposite orders do not deadlock', async () => {
      const { order, problems } = await shop(services, { a: 40, b: 40 });
      assert.deepEqual(
        await codes(times(40, (n) => order(n % 2 ? [line('a'), line('b')] : [line('b'), line('a')]))),
        { ok: 40 },
      );
      assert.deepEqual(await problems(80), []);
    });

    test('50 sales that race 50 restocks leave the stock as it was', async () => {
      const { order, submit, counts } = await shop(services, { mask: 100 });
      await Promise.all(
        times(100, (n) => (n % 2 ? order([line('mask')]) : submit('adjustItem', { sku: 'mask', delta: 1 }))),
      );
      assert.deepEqual(await counts('mask'), { available: 100, held: 0, sold: 50 });
    });

    test('an overwrite with the version from before a sale is a conflict', async () => {
      const { order, submit, counts } = await shop(services, { mask: 2 });
      await order([line('mask')]);
      const { refusal } = await submit('setItem', { sku: 'mask', available: 2, expectedVersion: 1 });
      assert.deepEqual([refusal.code, refusal.currentVersion], ['version-conflict', 2]);
      assert.equal((await counts('mask')).available, 1);
    });

    test('two confirms with different keys deduct once', async () => {
      const { order, submit, counts } = await shop(services, { mask: 5 });
      const { value } = await order([line('mask', 2)], { ttlSeconds: 60 });
      assert.deepEqual(await codes(times(6, () => submit('confirm', { id: value.id }))), {
        ok: 6,
      });
      assert.deepEqual(await counts('mask'), { available: 3, held: 0, sold: 2 });
    });

    test('confirms that race the reaper leave each hold in one final state', async () => {
      const { order, submit, inventory, problems } = await shop(services, { mask: 12 });
      const holds = await Promise.all(times(12, () => order([line('mask')], { ttlSeconds: 1 })));
      const answers = await Promise.all(
        holds.map(async ({ value }, index) => {
          await until(() => Date.now() >= Date.parse(value.expiresAt) + (index - 8) * 6);
          const [outcome] = await Promise.all([
            submit('confirm', { id: value.id }),
            reap(services[1].stock, [], nowMs()),
          ]);
          const { status } = await services[0].stock.reader(inventory).order(value.id);
          assert.equal(status, { ok: 'confirmed', 'hold-expired': 'expired' }[codeOf(outcome)]);
          return status;
        }),
      );
      assert.deepEqual(await problems(countBy(answers).confirmed ?? 0), []);
    });

    test('with no reaper, an expired hold is on sale at once and its late confirm is refused', async () => {
      const { order, submit, counts } = await shop(services, { mask: 1 });
      await submit('configureItem', { sku: 'mask', limitPerCustomer: 1 });
      const { value } = await order([line('mask')], { ttlSeconds: 1, customer: 'ann' });
      await until(() => Date.now() > Date.parse(value.expiresAt));
      assert.equal(codeOf(await order([line('mask')], { customer: 'ann' })), 'ok');
      assert.equal(codeOf(await submit('confirm', { id: value.id })), 'hold-expired');
      assert.deepEqual(await counts('mask'), { available: 0, held: 0, sold: 1 });
    });

    test('a unit that is returned and then cancelled is restocked once', async () => {
      const { order, submit, counts } = await shop(services, { mask: 100 });
      const orderId = (await order([line('mask')])).value.id;
      await submit('returnLines', { id: orderId, lines: [line('mask')] });
      assert.equal(
        codeOf(await submit('returnLines', { id: orderId, lines: [line('mask')] })),
        'invalid-transition',
      );
      assert.equal((await submit('cancel', { id: orderId })).value.status, 'cancelled');
      assert.deepEqual(await counts('mask'), { available: 100, held: 0, sold: 0 });
    });

    test('with a limit of 1, one of 20 parallel orders of a customer succeeds', async () => {
      const { order, submit } = await shop(services, { mask: 100 });
      await submit('configureItem', { sku: 'mask', limitPerCustomer: 1 });
      const attempts = times(20, (n) =>
        order([line('mask')], { customer: 'ann', ttlSeconds: n % 2 ? 60 : undefined }),
      );
      assert.deepEqual(await codes(attempts), { ok: 1, 'limit-exceeded': 19 });
    });

    test('concurrent copies of one idempotency key make one order and equal answers', async () => {
      const { order, problems } = await shop(services, { mask: 100 });
      const outcomes = await Promise.all(times(12, () => order([line('mask')], {}, 'same key')));
      assert.equal(new Set(outcomes.map(({ value }) => JSON.stringify(value))).size, 1);
      assert.equal(outcomes.filter(({ replayed }) => !replayed).length, 1);
      assert.deepEqual(await problems(1), []);
    });
  });
}
