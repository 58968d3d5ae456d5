import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { cli, host, lines, verdict } from '../support/http.ts';
import { countBy, emptyDatabase, linkTo, mysql, redisClient, times, until } from '../support/world.ts';

// Who goes first, and who is turned away, when there is more work than room.

for (const strategy of ['redis-lock', 'mysql-lock']) {
  describe(strategy, () => {
    for (const [state, available, settings] of [
      ['sold-out', 0, { paused: false }],
      ['sold-out shared', 5, { takes: [{ sku: 'pool', quantity: 1 }] }],
      ['closed', 5, { saleStartsAt: '2999-01-01T00:00:00Z' }],
    ]) {
      test(`a crowd on a ${state} item leaves room for confirms, pauses and other buyers`, async () => {
        const { shop } = await host({ STOCKLOCK_STRATEGY: strategy, STOCKLOCK_MAX_QUEUE: '10' });
        const { call, buy, holdLock } = await shop({ hot: available, other: 100, pool: 0 });
        await call('PATCH /items/hot', settings);
        const holds = await Promise.all(times(5, () => call('POST /holds', lines('other'))));
        await buy('hot');
        const gate = await holdLock();
        const shed = [];
        const crowd = times(50, () =>
          buy('hot').then((answer) => answer.status === 503 && shed.push(answer)),
        );
        await until(() => shed.length >= 39);
        const others = [
          buy('other'),
          ...times(20, (n) => call(`POST /orders/${holds[n % 5].body.id}/confirm`)),
          call('PATCH /items/hot', { paused: true }),
        ];
        await gate.untilQueued(3);
        await gate.release();
        await Promise.all(crowd);
        assert.deepEqual(countBy((await Promise.all(others)).map(verdict)), { 200: 21, 201: 1 });
        assert.deepEqual(new Set(shed.map(verdict)), new Set(['503 busy']));
      });
    }

    test('a pause overtakes the buyers of other instances, even when their queue is full', async () => {
      const env = { STOCKLOCK_STRATEGY: strategy, STOCKLOCK_MAX_QUEUE: '1' };
      const [buyers, operator] = [await host(env), await host(env)];
      const { inventory, buy, holdLock } = await buyers.shop({ hot: 5 });
      const gate = await holdLock();
      const waiting = buy('hot');
      await gate.untilQueued(1);
      assert.equal(verdict(await operator.at(inventory).buy('hot')), '503 busy');
      const pause = operator.at(inventory).call('PATCH /items/hot', { paused: true });
      await gate.untilQueued(2);
      await gate.release();
      assert.deepEqual([await pause, await waiting].map(verdict), ['200', '409 not-on-sale']);
    });
  });
}

test('readers share their reads, and leave connections for writers', async () => {
  const { link, url } = await linkTo(mysql.url);
  const { shop } = await host({ STOCKLOCK_MYSQL_URL: url });
  const { call, buy } = await shop({ hot: 5 });
  link.delayMs = 50;
  const before = link.requests;
  const reads = Promise.all(times(1000, (n) => call(n % 10 ? 'GET /items/hot' : `GET /orders/${n}`)));
  await until(() => link.requests > before + 10);
  assert.equal(verdict(await buy('hot')), '201');
  assert.deepEqual(countBy((await reads).map(verdict)), { 200: 900, '404 unknown-order': 100 });
  assert.ok(link.requests - before < 400, `${link.requests - before} requests`);
});

test("a stage whose database hangs does not hold up another stage's inventory of the same name", async () => {
  const { link, url } = await linkTo(await emptyDatabase());
  const [production, staging] = [await host(), await host({ STOCKLOCK_MYSQL_URL: url })];
  for (const stage of [production, staging]) await stage.send('PUT /items/mask', { available: 5 });
  link.silence('all');
  const stuck = staging.send('POST /deduct-stock', lines('mask'));
  const locksOf = async (stage) => (await stage.send('GET /locks')).body.locks;
  await until(async () => (await redisClient.keys('stocklock:lock:*main*')).length > 0);
  assert.deepEqual(await locksOf(production), []);
  assert.equal(verdict(await production.send('POST /deduct-stock', lines('mask'))), '201');
  link.cut();
  await stuck;
});

test('the reaper scans a Redis once for receipts, however many it deletes', async () => {
  const { shop, env } = await host({ STOCKLOCK_STORE: 'redis' });
  const stem = `stocklock:stock:v1:{${(await shop({ a: 1 })).inventory}}`;
  const scansOfReaper = async (receipts) => {
    for (const keys of times(receipts / 1000, (batch) => times(1000, (n) => `${batch}.${n}`))) {
      await redisClient.hset(`${stem}:receipts`, ...keys.flatMap((key) => [key, '{}']));
      await redisClient.zadd(`${stem}:receipt-ages`, ...keys.flatMap((key) => [1, key]));
    }
    await redisClient.config('RESETSTAT');
    assert.equal(JSON.parse((await cli('reap', env)).stdout).receipts, receipts);
    return Number((await redisClient.info('commandstats')).match(/cmdstat_scan:calls=(\d+)/)[1]);
  };
  assert.ok((await scansOfReaper(1000)) + 2 > (await scansOfReaper(30_000)));
});
