import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { nowMs } from '../../lib/clock.ts';
import { acquire } from '../../lib/lock/index.ts';
import { memoryLocks } from '../../lib/lock/memory.ts';
import { audit } from '../../lib/stock/audit.ts';
import { createEngine } from '../../lib/stock/engine.ts';
import { jobOf } from '../../lib/stock/job.ts';
import { reap } from '../../lib/stock/reap.ts';
import { keyOf } from '../../lib/stock/stores/redis/scripts.ts';
import { commitOf, wanting } from '../../lib/stock/stores/store.ts';
import { inThePast } from '../../loadtest/books.ts';
import { open, untilQueued } from '../support/locks.ts';
import { callOf, codeOf, line, STORES, serviceFor, shop } from '../support/stock.ts';
import { emptyDatabase, linkTo, redisClient, sql, times, until, urls } from '../support/world.ts';

const orderIn = (inventory, extra = {}, key = undefined) =>
  callOf(inventory, extra.ttlSeconds ? 'hold' : 'deduct', { lines: [line('mask')], ...extra }, key);
const urlName = (store) => `STOCKLOCK_${store.toUpperCase()}_URL`;
const services = await Promise.all(STORES.map((store) => serviceFor({ store })));

for (const [index, store] of STORES.entries()) {
  const service = services[index];

  const { stock } = service;

  describe(store, () => {
    test('two copies of one key in one group make one order and two equal answers', async () => {
      const { inventory, problems } = await shop([service], { mask: 5 });
      const copies = times(2, () => jobOf(orderIn(inventory, {}, 'one key')));
      const [first, second] = (await stock.settleGroup(copies, {})).results;
      assert.deepEqual(second, { ...first, replayed: true });
      assert.deepEqual(await problems(1), []);
    });

    test("a holder commits on its predecessor's note without a load, and a wrong note sells nothing", async (t) => {
      t.mock.timers.enable({ apis: ['Date'], now: Date.now() });
      const { inventory, problems } = await shop([service], { mask: 3 });
      const load = t.mock.fn(stock.store.load);
      const engine = createEngine({ store: { ...stock.store, load }, backend: memoryLocks() });
      const settle = (note, key) =>
        engine.settleGroup([jobOf(orderIn(inventory, {}, key))], { lock: { note } });

      const first = await settle(undefined, 'first');
      const second = await settle(first.note);
      assert.deepEqual([load.mock.callCount(), second.results[0].value.lines[0].remaining], [1, 1]);
      const [repeat] = (await settle(second.note, 'first')).results;
      assert.deepEqual(
        [load.mock.callCount(), repeat.replayed, repeat.value.id],
        [1, true, first.results[0].value.id],
      );
      assert.equal((await settle(first.note)).results[0].value.lines[0].remaining, 0);
      assert.equal((await settle(second.note)).results[0].refusal.code, 'insufficient-stock');
      assert.deepEqual(await problems(3), []);
    });

    test('a choice that is skipped on a note is first freed of its expired holds', async (t) => {
      const { inventory, order } = await shop([service], { east: 1, west: 9 });
      const { value: hold } = await order([line('east')], { ttlSeconds: 1 });
      const engine = createEngine({ store: stock.store, backend: memoryLocks() });
      const choose = (note) =>
        engine.settleGroup(
          [jobOf(orderIn(inventory, { lines: [{ anyOf: ['east', 'west'], quantity: 1 }] }))],
          { lock: { note } },
        );
      const items = await stock.store.items(inventory, '', 2);
      await until(() => Date.now() > Date.parse(hold.expiresAt));
      t.mock.timers.enable({ apis: ['Date'], now: Date.now() });
      const { results } = await choose({
        items,
        loadedAt: { storeMs: Date.now() - 100, wallMs: Date.now() - 100 },
      });
      assert.equal(results[0].value.lines[0].sku, 'east');
    });

    test('a note also spares the load for a returning customer, and for an item of an earlier group', async (t) => {
      t.mock.timers.enable({ apis: ['Date'], now: Date.now() });
      const { inventory, problems } = await shop([service], { mask: 9, cap: 9 });
      await stock.run(inventory, 'configureItem', { sku: 'mask', limitPerCustomer: 2 });
      const load = t.mock.fn(stock.store.load);
      const engine = createEngine({ store: { ...stock.store, load }, backend: memoryLocks() });
      const notes = [];
      const buy = async (sku) => {
        const job = jobOf(orderIn(inventory, { lines: [{ sku, quantity: 1 }], customer: 'c-1' }));
        const settled = await engine.settleGroup([job], { lock: { note: notes.at(-1) } });
        notes.push(settled.note);
        return [settled.results[0].refusal?.code, load.mock.callCount()];
      };
      assert.deepEqual(
        [await buy('mask'), await buy('cap'), await buy('mask')],
        [
          [undefined, 1],
          [undefined, 2],
          [undefined, 2],
        ],
      );
      assert.equal((await buy('mask'))[0], 'limit-exceeded');
      assert.deepEqual(await problems(3), []);
    });

    for (const strategy of ['redis-lock', 'mysql-lock']) {
      test(`when the holder stops between its commit and its replies, buyers get their order by replay (${strategy})`, async () => {
        const { inventory, problems } = await shop([service], { mask: 5 });
        const key = await stock.lockKey(inventory);
        const lockUrl = urls[urlName(strategy.replace('-lock', ''))];
        const backend = open(lockUrl);
        const gate = await acquire({ backend, key });

        // Whichever instance commits first loses its way to the lock at that moment.
        let loads = 0;
        const answers = [];
        for (const position of [1, 2, 3]) {
          const { link, url } = await linkTo(lockUrl);
          const load = async (...args) => {
            const loaded = await stock.store.load(...args);
            if (++loads === 1) link.close();
            return loaded;
          };
          answers.push(
            createEngine({ store: { ...stock.store, load }, backend: open(url) }).submit(orderIn(inventory)),
          );
          await untilQueued(backend, key, position);
        }
        await gate.release();
        const outcomes = await Promise.all(answers);
        assert.deepEqual(
          outcomes.map(({ value }) => value.lines[0].remaining),
          [4, 3, 2],
        );
        assert.ok(loads > 1, 'another holder read the receipts');
        assert.deepEqual(await problems(3), []);
      });
    }

    test('a commit whose reply is lost is settled by its receipt', async () => {
      const { link, url } = await linkTo(urls[urlName(store)]);
      const cutOff = await serviceFor({ store, strategy: 'optimistic' }, { [urlName(store)]: url });
      const { inventory, counts, problems } = await shop([service], { mask: 5 });
      let loads = 0;
      const load = async (...args) => {
        const loaded = await cutOff.stock.store.load(...args);
        if (++loads === 1) link.silence('replies');
        return loaded;
      };
      const settling = createEngine({
        store: { ...cutOff.stock.store, load },
        backend: memoryLocks(),
      }).submit(orderIn(inventory));
      await until(async () => (await counts('mask')).sold === 1);
      link.cut();
      assert.equal((await settling).value.status, 'confirmed');
      assert.deepEqual(await problems(1), []);
    });

    test('when 50,000 holds expire at once, sales go on and nobody is told that the item is sold out', async () => {
      const { inventory, order, submit, counts } = await shop([service], { mask: 50_001 });
      const past = inThePast(stock);
      const hold = (count, extra) =>
        Promise.all(times(count, () => past.submit(orderIn(inventory, { ttlSeconds: 1, ...extra }))));
      for (let batch = 0; batch < 20; batch++) await hold(2500);
      await hold(1, { customer: 'last in line', ttlSeconds: 60 });
      assert.deepEqual(await counts('mask'), { available: 0, held: 50_001, sold: 0 });

      assert.equal(codeOf(await order([line('mask', 2000)])), 'ok');
      const outcomes = await Promise.all(times(200, () => order([line('mask')])));
      assert.deepEqual(new Set(outcomes.map(codeOf)), new Set(['ok']));
      await submit('configureItem', { sku: 'mask', limitPerCustomer: 1 });
      assert.equal(codeOf(await order([line('mask')], { customer: 'last in line' })), 'ok');
      assert.ok((await counts('mask')).held > 40_000, 'the backlog was released in pages');

      const report = await reap(stock, [], nowMs() + 120_000);
      assert.deepEqual([report.done, report.holds > 40_000], [true, true]);
      assert.deepEqual(await counts('mask'), { available: 47_800, held: 0, sold: 2201 });
    });

    test('reads show an expired hold as released, with no reaper', async () => {
      const { inventory, order } = await shop([service], { a: 1, b: 1, c: 1 });
      const holds = await Promise.all(['a', 'b', 'c'].map((sku) => order([line(sku)], { ttlSeconds: 1 })));
      await until(() => holds.every(({ value }) => Date.now() > Date.parse(value.expiresAt)));
      const reader = stock.reader(inventory);
      assert.equal((await reader.order(holds[0].value.id)).status, 'expired');
      assert.equal((await reader.item('b')).available, 1);
      assert.deepEqual(
        (await reader.itemsAfter('', 10)).map(({ available }) => available),
        [1, 1, 1],
      );
    });

    test('a receipt counts until it is old enough to be deleted', async () => {
      const { order } = await shop([service], { mask: 5 });
      const repeat = () => order([line('mask')], {}, 'kept');
      await repeat();
      assert.equal((await reap(stock, [], nowMs() + 5000)).receipts, 0);
      assert.equal((await repeat()).replayed, true);
      await Array.fromAsync(stock.store.deleteReceipts(0));
      assert.equal((await repeat()).replayed, undefined);
    });

    test('an audit during a sale finds no drift', async () => {
      const { inventory, order, submit } = await shop([service], { a: 1e6, b: 1e6 });
      let isSelling = true;
      const buyers = times(8, async (buyer) => {
        while (isSelling) {
          const orderId = (
            await order([line('a'), line('b', 2)], { ttlSeconds: 60, customer: `buyer ${buyer}` })
          ).value.id;
          await submit(buyer % 3 ? 'confirm' : 'cancel', { id: orderId });
          await submit('returnLines', { id: orderId, lines: [line('b')] });
        }
      });
      const drifts = [];
      await until(
        async () => (await audit(stock.store, inventory, (drift) => drifts.push(drift))).orders > 500,
      );
      isSelling = false;
      await Promise.all(buyers);
      assert.deepEqual(drifts, []);
    });

    test('an audit names a changed count, a lost ledger entry and a lost order', async () => {
      const { inventory, order, problems } = await shop([service], { count: 5, entry: 5, order: 5 });
      await order([line('entry')]);
      const { id } = (await order([line('order')])).value;
      if (store === 'mysql') {
        await sql.query("UPDATE stocklock_items SET available = 7 WHERE inventory = ? AND sku = 'count'", [
          inventory,
        ]);
        await sql.query(
          "DELETE FROM stocklock_ledger WHERE inventory = ? AND sku = 'entry' AND version = 1",
          [inventory],
        );
        await sql.query('DELETE FROM stocklock_orders WHERE id = ?', [id]);
      } else {
        await redisClient.hset(keyOf(inventory, 'items'), 'count', '["count",1,7,0,0,null,null,null,0,null]');
        await redisClient.hdel(keyOf(inventory, 'ledger'), '1:entry');
        await redisClient.hdel(keyOf(inventory, 'orders'), id);
      }
      assert.deepEqual(await problems(2), [
        'count: available is 7, but the ledger adds up to 5',
        'entry: the ledger has 1 of its 2 entries',
        'entry: available is 4, but the ledger adds up to -1',
        'order: sold is 0 by the orders, but 1 by the ledger',
      ]);
    });
  });
}

test('a cold instance connects to its store before it joins the queue', async () => {
  const { link, url } = await linkTo(urls.STOCKLOCK_MYSQL_URL);
  const cold = await serviceFor({ store: 'mysql' }, { STOCKLOCK_MYSQL_URL: url });
  const { inventory, order } = await shop([services[0]], { mask: 5 });
  const before = link.connections;
  link.silence('all');
  const coldOrder = cold.stock.submit(orderIn(inventory));
  await until(() => link.connections > before);
  assert.deepEqual(await cold.lockBackends[1].list([await services[0].stock.lockKey(inventory)]), []);
  await order([line('mask')]);
  link.silence('none');
  assert.equal((await coldOrder).value.lines[0].remaining, 3);
});

test("two stages that share a Redis never commit each other's orders", async () => {
  const other = await serviceFor({ store: 'mysql' }, { STOCKLOCK_MYSQL_URL: await emptyDatabase() });
  const shops = await Promise.all(
    [services[0], other].map((service) => shop([service], { mask: 1000 }, 'shared name')),
  );
  await Promise.all(
    times(20, async (buyer) => {
      for (let round = 0; round < 10; round++) await shops[buyer % 2].order([line('mask', 1 + (buyer % 2))]);
    }),
  );
  assert.deepEqual([await shops[0].problems(100), await shops[1].problems(200)], [[], []]);
});

test('a frozen pessimistic holder loses its row locks', async () => {
  const service = await serviceFor({ store: 'mysql', strategy: 'pessimistic' });
  const { inventory, order } = await shop([service], { mask: 5 });
  await service.stock.store.withRowLocks(async ({ load, commit }) => {
    const item = (await load(inventory, wanting({ items: new Set(['mask']) }))).items.get('mask');
    await until(() => order([line('mask')]).catch(() => false));
    await assert.rejects(commit(inventory, commitOf({ items: [item] })), { code: 'outcome-unknown' });
  });
});

test('text stays text on a server without backslash escapes', async (t) => {
  await sql.query("SET GLOBAL sql_mode = 'NO_BACKSLASH_ESCAPES,ANSI_QUOTES,ONLY_FULL_GROUP_BY'");
  t.after(() => sql.query('SET GLOBAL sql_mode = DEFAULT'));
  const service = await serviceFor(
    { store: 'mysql', strategy: 'mysql-lock' },
    { STOCKLOCK_MYSQL_URL: await emptyDatabase() },
  );
  const text = `\\' OR "1" = '1`;
  const { order, problems } = await shop([service], { [text]: 2 }, text);
  assert.equal((await order([line(text)], { customer: text }, text)).value.lines[0].sku, text);
  assert.deepEqual(await problems(1), []);
});

test('a keyless refusal is not final once an earlier holder may still have the job', async () => {
  const { inventory } = await shop([services[0]], { mask: 0 });
  const { stock } = services[0];
  const [backend, key] = [open(urls.STOCKLOCK_REDIS_URL), await stock.lockKey(inventory)];
  const gate = await acquire({ backend, key });
  const calls = [{ ...orderIn(inventory), idempotencyKey: undefined }, orderIn(inventory)];
  const endings = [];
  for (const call of calls) {
    const engine = createEngine({ store: stock.store, backend: open(urls.STOCKLOCK_REDIS_URL) });
    await untilQueued(backend, key, endings.push(engine.submit(call).then(codeOf, ({ code }) => code)));
  }
  await redisClient.del(await redisClient.keys('stocklock:lock:*'));
  assert.deepEqual(await Promise.all(endings), ['outcome-unknown', 'insufficient-stock']);
  await gate.release().catch(() => {});
});

test('an inventory whose holds cannot be released does not keep the reaper from the others', async () => {
  const { stock } = services[0];
  const shops = await Promise.all(
    ['a', 'b', 'c'].map((name) => shop([services[0]], { mask: 2, other: 1 }, `reaped ${name}`)),
  );
  for (const { inventory } of shops) await inThePast(stock).submit(orderIn(inventory, { ttlSeconds: 1 }));
  await sql.query("UPDATE stocklock_items SET held = 0 WHERE inventory = 'reaped a'");
  const { holds, errors } = await reap(stock, [], nowMs() + 30_000);
  assert.deepEqual(
    [holds, errors.length, codeOf(await shops[0].order([line('mask'), line('other')]))],
    [2, 1, 'ok'],
  );
  assert.match(errors[0], /would make held negative/);
});
