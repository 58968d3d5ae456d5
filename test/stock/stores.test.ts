import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import { describe, test } from 'node:test';
import { nowMs } from '../../lib/clock.ts';
import { acquire } from '../../lib/lock/index.ts';
import { lockSchema } from '../../lib/lock/mysql/schema.ts';
import { audit } from '../../lib/stock/audit.ts';
import { HeadStarts } from '../../lib/stock/head-start.ts';
import { lockKey } from '../../lib/stock/locks.ts';
import { stockSchema } from '../../lib/stock/mysql/schema.ts';
import { Reader } from '../../lib/stock/reads.ts';
import { reap } from '../../lib/stock/reap.ts';
import { keyOf } from '../../lib/stock/redis/scripts.ts';
import { decide } from '../../lib/stock/rules/decide.ts';
import { settle } from '../../lib/stock/settle.ts';
import { COMMIT_WINDOW_MS, wanting } from '../../lib/stock/store.ts';
import { lockStrategy } from '../../lib/stock/strategies.ts';
import { open, untilQueued } from '../support/locks.ts';
import { codeOf, line, STORES, serviceFor, shop } from '../support/stock.ts';
import { emptyDatabase, linkTo, redisClient, sql, times, unique, until, urls } from '../support/world.ts';

const orderCommand = (inventory, extra = {}, key = unique()) => ({
  inventory,
  receipt: { key, fingerprint: 'same', attempt: Math.random() },
  action: { type: 'order', orderId: unique(), lines: [line('mask')], ...extra },
});
const urlName = (store) => `STOCKLOCK_${store.toUpperCase()}_URL`;
const services = await Promise.all(STORES.map((store) => serviceFor({ store })));

for (const [index, store] of STORES.entries()) {
  const service = services[index];

  /** Loads and decides now, and returns the commit for later, as a paused holder would make it. */
  async function decided(command) {
    const { snapshot, commit } = await service.store.load(
      command.inventory,
      wanting({ skus: new Set(['mask']) }),
    );
    return () => commit(decide(snapshot, [command]).changes);
  }

  describe(store, () => {
    test('a commit is refused whole when its item moved, its new item appeared, or its receipt exists', async () => {
      const { inventory, order, submit, problems } = await shop([service], {});
      const create = await decided({ inventory, action: { type: 'set', sku: 'mask', available: 9 } });
      await submit({ type: 'set', sku: 'mask', available: 2 });
      assert.equal(await create(), false);

      const stale = await decided(orderCommand(inventory));
      await order([line('mask')]);
      assert.equal(await stale(), false);

      const repeated = await decided(orderCommand(inventory, {}, 'taken'));
      await order([line('mask', 5)], {}, 'taken');
      assert.equal(await repeated(), false);
      assert.deepEqual(await problems(1), []);
    });

    test("a commit is refused once its window has passed on the store's clock", async () => {
      const { inventory, problems } = await shop([service], { mask: 2 });
      const late = await decided(orderCommand(inventory));
      const loadedAtMs = Date.now();
      await until(() => Date.now() > loadedAtMs + COMMIT_WINDOW_MS + 5);
      assert.equal(await late(), false);
      assert.deepEqual(await problems(0), []);
    });

    test('two copies of one key in one group make one order and two equal answers', async () => {
      const { inventory, problems } = await shop([service], { mask: 5 });
      const copies = times(2, () => orderCommand(inventory, {}, 'one key'));
      const [first, second] = await settle(service.store.load, copies, { deadlineMs: nowMs() + 5000 });
      assert.deepEqual(second, { ...first, replayed: true });
      assert.deepEqual(await problems(1), []);
    });

    for (const strategy of ['redis-lock', 'mysql-lock']) {
      test(`when the holder stops between its commit and its replies, buyers get their order by replay (${strategy})`, async () => {
        const { inventory, problems } = await shop([service], { mask: 5 });
        const key = lockKey(inventory, false);
        const lockUrl = urls[urlName(strategy.replace('-lock', ''))];
        const backend = open(lockUrl);
        const gate = await acquire({ backend, key });

        // Whichever instance commits first loses its way to the lock at that moment.
        let loads = 0;
        const answers = [];
        for (const position of [1, 2, 3]) {
          const { link, url } = await linkTo(lockUrl);
          const load = async (...args) => {
            const loaded = await service.store.load(...args);
            if (++loads === 1) link.close();
            return loaded;
          };
          answers.push(lockStrategy({ ...service.store, load }, open(url), 100)(orderCommand(inventory)));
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
        const loaded = await cutOff.store.load(...args);
        if (++loads === 1) link.silence('replies');
        return loaded;
      };
      const settling = settle(load, [orderCommand(inventory)], { deadlineMs: nowMs() + 20_000 });
      await until(async () => (await counts('mask')).sold === 1);
      link.cut();
      assert.equal((await settling)[0].value.status, 'confirmed');
      assert.deepEqual(await problems(1), []);
    });

    test('when 50,000 holds expire at once, sales go on and nobody is told that the item is sold out', async () => {
      const { inventory, order, submit, counts } = await shop([service], { mask: 50_001 });
      // Decided an hour ago, so that all of them are over when the last is stored.
      const pastLoad = async (...args) => {
        const { snapshot, commit } = await service.store.load(args[0], {
          ...args[1],
          expiredForSkus: new Set(),
          expiredForCustomers: new Set(),
        });
        return { commit, snapshot: { ...snapshot, nowMs: snapshot.nowMs - 3_600_000 } };
      };
      const hold = (count, extra) =>
        settle(
          pastLoad,
          times(count, () => orderCommand(inventory, { holdSeconds: 1, ...extra })),
          { deadlineMs: nowMs() + 60_000 },
        );
      for (let batch = 0; batch < 20; batch++) await hold(2500);
      await hold(1, { customer: 'last in line', holdSeconds: 60 });
      assert.deepEqual(await counts('mask'), { available: 0, held: 50_001, sold: 0 });

      assert.equal(codeOf(await order([line('mask', 2000)])), 'ok');
      const outcomes = await Promise.all(times(200, () => order([line('mask')])));
      assert.deepEqual(new Set(outcomes.map(codeOf)), new Set(['ok']));
      await submit({ type: 'configure', sku: 'mask', settings: { limitPerCustomer: 1 } });
      assert.equal(codeOf(await order([line('mask')], { customer: 'last in line' })), 'ok');
      assert.ok((await counts('mask')).held > 40_000, 'the backlog was released in pages');

      const report = await reap(service, [], nowMs() + 120_000);
      assert.deepEqual([report.done, report.holds > 40_000], [true, true]);
      assert.deepEqual(await counts('mask'), { available: 47_800, held: 0, sold: 2201 });
    });

    test('reads show an expired hold as released, with no reaper', async () => {
      const { inventory, order } = await shop([service], { a: 1, b: 1, c: 1 });
      const holds = await Promise.all(['a', 'b', 'c'].map((sku) => order([line(sku)], { holdSeconds: 1 })));
      await until(() => holds.every(({ value }) => Date.now() > Date.parse(value.expiresAt)));
      const reader = new Reader(service, inventory);
      assert.equal((await reader.order(holds[0].value.id)).status, 'expired');
      assert.equal((await reader.item('b')).available, 1);
      assert.deepEqual(
        (await reader.items('', 10)).entries.map(({ available }) => available),
        [1, 1, 1],
      );
    });

    test('a receipt counts until it is old enough to be deleted', async () => {
      const { order } = await shop([service], { mask: 5 });
      const repeat = () => order([line('mask')], {}, 'kept');
      await repeat();
      assert.equal((await reap(service, [], nowMs() + 5000)).receipts, 0);
      assert.equal((await repeat()).replayed, true);
      await until(async () => (await service.store.deleteReceipts(0, 5000)) === 0);
      assert.equal((await repeat()).replayed, undefined);
    });

    test('an audit during a sale finds no drift', async () => {
      const { inventory, order, submit } = await shop([service], { a: 1e6, b: 1e6 });
      let isSelling = true;
      const buyers = times(8, async (buyer) => {
        while (isSelling) {
          const orderId = (await order([line('a'), line('b', 2)], { holdSeconds: 60 })).value.id;
          await submit({ type: buyer % 3 ? 'confirm' : 'cancel', orderId });
          await submit({ type: 'return', orderId, lines: [line('b')] });
        }
      });
      const drifts = [];
      await until(
        async () => (await audit(service.store, inventory, (drift) => drifts.push(drift))).orders > 500,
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
  const coldOrder = cold.submit(orderCommand(inventory));
  await until(() => link.connections > before);
  assert.deepEqual(await cold.lockBackends[1].list([lockKey(inventory, false)]), []);
  await order([line('mask')]);
  link.silence('none');
  assert.equal((await coldOrder).value.lines[0].remaining, 3);
});

test('a lone order that loaded ahead of the lock still sees what was committed while it waited', async () => {
  const { inventory, order, problems } = await shop([services[0]], { mask: 0 });
  const [backend, key] = [open(urls.STOCKLOCK_REDIS_URL), lockKey(inventory, false)];
  const gate = await acquire({ backend, key });
  const waiting = order([line('mask')]);
  await untilQueued(backend, key, 1);
  // Enough commits that the wait clearly outlasts the early load.
  for (let round = 0; round < 50; round++) {
    await settle(services[0].store.load, [{ inventory, action: { type: 'adjust', sku: 'mask', delta: 1 } }], {
      deadlineMs: nowMs() + 5000,
    });
  }
  await gate.release();
  assert.equal((await waiting).value.lines[0].remaining, 49);
  assert.deepEqual(await problems(1), []);
});

test('only an instance that was alone a moment ago loads ahead of the lock', async () => {
  const headStarts = new HeadStarts(services[0].store.load);
  const loadsAhead = () => headStarts.begin(orderCommand(unique())) !== undefined;
  headStarts.learn(1);
  assert.deepEqual([loadsAhead(), loadsAhead()], [true, false]);
  headStarts.learn(2);
  assert.equal(loadsAhead(), false);
  headStarts.learn(1);
  const aloneAtMs = nowMs();
  await until(() => nowMs() > aloneAtMs + 1000);
  assert.equal(loadsAhead(), false);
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
  await service.store.withRowLocks(async (load) => {
    const { snapshot, commit } = await load(inventory, wanting({ skus: new Set(['mask']) }));
    assert.equal(codeOf(await order([line('mask')])), 'ok');
    assert.equal(await commit(decide(snapshot, [orderCommand(inventory)]).changes), false);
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

test('released migrations do not change', () => {
  // A database that has applied one never runs it again. Add a migration instead of updating these.
  const digests = ({ migrations }) =>
    migrations.map((statements) =>
      createHash('sha256').update(statements.join().replace(/\s+/g, ' ')).digest('hex').slice(0, 12),
    );
  assert.deepEqual(
    { lock: digests(lockSchema), stock: digests(stockSchema) },
    { lock: ['1128ddda6b3f'], stock: ['96426d162b1b'] },
  );
});
