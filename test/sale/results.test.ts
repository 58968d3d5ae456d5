import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { cli, host, lines, verdict } from '../support/http.ts';
import { countBy, emptyDatabase, lab, redisClient, sql, times, until } from '../support/world.ts';

// Sales that must end with the right counts, over HTTP and on real stores.

const hosts = {};
for (const store of ['mysql', 'redis']) {
  const env = { STOCKLOCK_STORE: store };
  hosts[store] = [await host(env), await host({ ...env, STOCKLOCK_STRATEGY: 'optimistic' })];
}

for (const [store, [first, second]] of Object.entries(hosts)) {
  const redisKey = (inventory, part) => `stocklock:stock:v1:{${inventory}}:${part}`;

  describe(store, () => {
    test('returns of two lines of one order on two instances, and then a cancel, restock each unit once', async () => {
      for (let round = 0; round < 10; round++) {
        const { inventory, call, buy, counts } = await first.shop({ a: 1, b: 1 });
        const { id } = (await buy('a', 'b')).body;
        await Promise.all([
          call(`POST /orders/${id}/returns`, lines('a')),
          second.at(inventory).call(`POST /orders/${id}/returns`, lines('b')),
        ]);
        await call(`POST /orders/${id}/cancel`);
        assert.deepEqual([await counts('a'), await counts('b')], ['1/0/0', '1/0/0']);
      }
    });

    test('a command that would make a count negative fails alone and is logged', async () => {
      const { inventory, call, buy, counts, holdLock } = await first.shop({ a: 1, b: 1 });
      const { id } = (await buy('a')).body;
      await (store === 'mysql'
        ? sql.query("UPDATE stocklock_items SET sold = 0 WHERE inventory = ? AND sku = 'a'", [inventory])
        : redisClient.hset(redisKey(inventory, 'items'), 'a', '["a",2,0,0,0,null,null,null,0,null]'));
      const gate = await holdLock();
      const answers = Promise.all([call(`POST /orders/${id}/cancel`), buy('b')]);
      await gate.untilQueued(1);
      await gate.release();
      assert.deepEqual((await answers).map(verdict), ['500 internal', '201']);
      assert.deepEqual(
        [await counts('a'), (await call(`GET /orders/${id}`)).body.status],
        ['0/0/0', 'confirmed'],
      );
      assert.match(first.log(), /would make sold negative/);
    });

    test('the audit names a wrong tally, a hold that is not indexed, and an index entry without a hold', async () => {
      const { inventory, call } = await first.shop({ a: 5, b: 5 });
      await call('POST /deduct-stock', { ...lines('a'), customer: 'ann' });
      const { id, expiresAt } = (await call('POST /holds', lines('b'))).body;
      const atMs = Date.parse(expiresAt);
      if (store === 'mysql') {
        await sql.query('UPDATE stocklock_tallies SET quantity = 3 WHERE inventory = ?', [inventory]);
        await sql.query(
          "UPDATE stocklock_holds SET order_id = 'ghost' WHERE order_id = ? AND scope = 'b\x1f'",
          [id],
        );
      } else {
        await redisClient.hset(redisKey(inventory, 'tallies'), 'a\x1fann', 3);
        await redisClient.zrem(redisKey(inventory, 'holds'), `b\x1f\x1f${atMs}\x1f${id}`);
        await redisClient.zadd(redisKey(inventory, 'holds'), 0, `b\x1f\x1f${atMs}\x1fghost`);
      }
      const { code, stdout } = await cli(`audit -i ${inventory}`, first.env);
      assert.equal(code, 1);
      assert.match(stdout, /^"a": the tally of "ann" is 3, but 1 by the orders$/m);
      assert.match(stdout, new RegExp(`^"b": the index of holds is wrong about order ${id}$`, 'm'));
      assert.match(stdout, /^"b": the index of holds is wrong about order ghost$/m);
    });

    test('a late cancel of a hold that was paid is refused, and says how to cancel a sale', async () => {
      const { call, buy, counts } = await first.shop({ a: 1 });
      const { id } = (await call('POST /holds', lines('a'))).body;
      assert.equal(
        verdict(await call(`POST /orders/${id}/cancel`, { from: 'confirmed' })),
        '409 invalid-transition',
      );
      await call(`POST /orders/${id}/confirm`);
      const late = await call(`POST /orders/${id}/cancel`);
      assert.deepEqual(
        [verdict(late), verdict(await buy('a'))],
        ['409 invalid-transition', '409 insufficient-stock'],
      );
      assert.match(late.body.detail, /"from": "confirmed"/);
      assert.equal(verdict(await call(`POST /orders/${id}/cancel`, { from: 'confirmed' })), '200');
      assert.equal(await counts('a'), '1/0/0');
    });

    test('a restock goes to the buyers who have waited longest', async () => {
      const { inventory, call, buy, holdLock } = await first.shop({ gone: 0 });
      const stranger = await host({ STOCKLOCK_STORE: store });
      await buy('gone');
      const gate = await holdLock();
      const early = buy('gone');
      await gate.untilQueued(1);
      const late = stranger.at(inventory).buy('gone');
      await gate.untilQueued(2);
      const restock = call('POST /items/gone/adjustments', { delta: 1 });
      await gate.untilQueued(3);
      await gate.release();
      assert.deepEqual([await restock, await early, await late].map(verdict), [
        '200',
        '201',
        '409 insufficient-stock',
      ]);
    });

    test('a refusal is stored only when its request had a key', async () => {
      const { inventory, call, buy } = await first.shop({ gone: 0 });
      const receipts = async () =>
        store === 'mysql'
          ? (await sql.query('SELECT 1 FROM stocklock_receipts WHERE inventory = ?', [inventory]))[0].length
          : redisClient.hlen(redisKey(inventory, 'receipts'));
      const before = await receipts();
      assert.deepEqual(countBy((await Promise.all(times(50, () => buy('gone')))).map(verdict)), {
        '409 insufficient-stock': 50,
      });
      await call('POST /deduct-stock', lines('gone'), { 'idempotency-key': 'mine' });
      assert.equal(await receipts(), before + 1);
    });

    test('audit and export fail for an inventory that does not exist', async () => {
      for (const command of ['audit', 'export']) {
        const { code, stdout, stderr } = await cli(`${command} -i typo`, first.env);
        assert.deepEqual([code, stdout], [2, '']);
        assert.match(stderr, /"typo" has no items/);
      }
    });
  });
}

test('the schema refuses a negative count', async () => {
  const { inventory } = await hosts.mysql[0].shop({ a: 1 });
  for (const count of ['available', 'held', 'sold']) {
    await assert.rejects(
      sql.query(`UPDATE stocklock_items SET ${count} = -1 WHERE inventory = ?`, [inventory]),
      /constraint/i,
    );
  }
});

test('stock is in Redis only when the setting says so', async () => {
  const { code, stderr } = await cli('migrate', { STOCKLOCK_MYSQL_URL: '' });
  assert.equal(code, 2);
  assert.match(stderr, /STOCKLOCK_MYSQL_URL.*STOCKLOCK_STORE=redis/);
});

test('an empty MySQL does not hide the stock in Redis unless the setting says so', async () => {
  await hosts.redis[0].shop({ a: 1 });
  const env = { STOCKLOCK_MYSQL_URL: await emptyDatabase() };
  const { code, stderr } = await cli('migrate', env);
  assert.equal(code, 2);
  assert.match(stderr, /^STOCKLOCK_STORE: .*Redis holds stock/);
  assert.equal((await cli('migrate', { ...env, STOCKLOCK_STORE: 'mysql' })).code, 0);
});

/** While `server` has the unsafe setting, nothing sells, and health says what to change. */
async function assertRefusedWhile(env, store, change, [name, unsafe, safe]) {
  const { shop, send, daemon } = await host(env);
  const { buy, counts } = await shop({ a: 5 });
  await change(name, unsafe);
  // The settings are read at least every 250 ms.
  await sleep(300);
  const [sale, health] = [await buy('a'), await send('GET /health')];
  await change(name, safe);
  assert.deepEqual(
    [verdict(sale), health.status, health.body.databases[store]],
    ['503 unavailable', 503, 'unsafe'],
  );
  for (const { body } of [sale, health])
    assert.match(body.detail, new RegExp(`${name}.*persistence=provider`));
  await until(async () => (await buy('a')).status === 201);
  assert.equal(await counts('a'), '4/0/1');
  await daemon.stop('SIGKILL');
}

test('a MySQL that does not sync its commits sells nothing, unless its provider keeps the data', async () => {
  const change = (name, value) => sql.query(`SET GLOBAL ${name} = ${value}`);
  for (const setting of [
    ['innodb_flush_log_at_trx_commit', 0, 1],
    ['innodb_flush_log_at_trx_commit', 2, 1],
    ['sync_binlog', 0, 1],
  ]) {
    await assertRefusedWhile({}, 'mysql', change, setting);
  }
  await change('sync_binlog', 0);
  const trusting = await host({ STOCKLOCK_MYSQL_URL: `${await emptyDatabase()}?persistence=provider` });
  assert.equal((await (await trusting.shop({ a: 1 })).buy('a')).status, 201);
  await change('sync_binlog', 1);
});

test('a Redis that stops syncing its writes sells nothing', async () => {
  const change = (name, value) => redisClient.config('SET', name, value);
  for (const setting of [
    ['appendfsync', 'everysec', 'always'],
    ['no-appendfsync-on-rewrite', 'yes', 'no'],
    ['appendonly', 'no', 'yes'],
  ]) {
    await assertRefusedWhile({ STOCKLOCK_STORE: 'redis' }, 'redis', change, setting);
  }
});

test('a Redis that is unsafe, or hides its settings, stops start-up with the fix', async () => {
  for (const [args, fix] of [
    ['--appendfsync everysec', /appendfsync always/],
    ['--maxmemory-policy allkeys-lru', /noeviction/],
    ['--rename-command CONFIG hidden', /persistence=provider/],
  ]) {
    const { url } = await lab.redis({ args: args.split(' ') });
    const migrateOn = (STOCKLOCK_REDIS_URL, STOCKLOCK_STORE) =>
      cli('migrate', { STOCKLOCK_REDIS_URL, STOCKLOCK_STORE });
    const { code, stderr } = await migrateOn(url, 'redis');
    assert.equal(code, 2);
    assert.match(stderr, fix);
    assert.equal(
      (await migrateOn(`${url}?persistence=provider`, 'redis')).code,
      args.includes('lru') ? 2 : 0,
    );
    assert.equal((await migrateOn(url, 'mysql')).code, 0);
  }
});
