import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { Redis } from 'ioredis';
import { createPool as callbackPool } from 'mysql2';
import { createPool } from 'mysql2/promise';
import { createClient } from '../../lib/http/client.ts';
import { createStock } from '../../lib/stock/index.ts';
import { KEYS } from '../../loadtest/client.ts';
import { host, lines } from '../support/http.ts';
import { stockContract } from '../support/stock-contract.ts';
import {
  emptyDatabase,
  lab,
  linkTo,
  mysql,
  redis,
  redisClient,
  sql,
  times,
  unique,
} from '../support/world.ts';

function open(options) {
  const stock = createStock(options);
  lab.onClose(stock.close);
  return stock;
}

/** Settings that would change what our own queries return, if they applied to them. */
const unusualPool = callbackPool({
  uri: mysql.url,
  connectionLimit: 1,
  charset: 'latin1',
  nestTables: true,
  namedPlaceholders: true,
  supportBigNumbers: true,
  bigNumberStrings: true,
  typeCast: () => 'mine',
});
const unusualRedis = new Redis(redis.url, { keyPrefix: 'shop:', stringNumbers: true });
lab.onClose(() => Promise.all([unusualPool.promise().end(), unusualRedis.disconnect()]));
const service = await host();

for (const [name, databases] of Object.entries({
  'a pool and a Redis': { mysql: sql, redis: redisClient },
  'an unusual pool of one': { mysql: unusualPool },
  'an unusual Redis': { redis: unusualRedis },
})) {
  describe(`createStock on ${name}`, () => stockContract((inventory) => open({ ...databases, inventory })));
}

test('it shares stock, keys, the lock and a group with a service that knows the database by another address', async (t) => {
  const { inventory, call, holdLock, counts } = await service.shop({ cap: 5 });
  const pool = createPool((await linkTo(mysql.url)).url);
  t.after(() => pool.end());
  const stock = open({ mysql: pool, redis: redisClient, inventory });
  const gate = await holdLock();
  const ours = stock.deduct(lines('cap'), { idempotencyKey: 'once' });
  await gate.untilQueued(1);
  const theirs = call('POST /deduct-stock', lines('cap'), { 'idempotency-key': 'once' });
  await gate.untilQueued(2);
  await gate.release();
  const { body, headers } = await theirs;
  assert.deepEqual([body, await counts('cap')], [await ours, '4/0/1']);
  assert.match(headers['server-timing'], /group;desc=2$/);
});

test('a signal takes a waiting order out of the queue', async () => {
  const { inventory, holdLock, counts } = await service.shop({ cap: 5 });
  const [gate, caller] = [await holdLock(), new AbortController()];
  const waiting = open({ mysql: sql, redis: redisClient, inventory }).deduct(lines('cap'), {
    signal: caller.signal,
  });
  await gate.untilQueued(1);
  caller.abort(new Error('gone'));
  await assert.rejects(waiting, /^Error: gone$/);
  await gate.release();
  assert.equal(await counts('cap'), '5/0/0');
});

test("it migrates and reaps, and leaves the user's connections as it found them", async (t) => {
  const pool = createPool({ uri: await emptyDatabase(), connectionLimit: 1 });
  t.after(() => pool.end());
  const session = async () =>
    (await pool.query('SELECT @@lock_wait_timeout, @@innodb_lock_wait_timeout, @@autocommit, @@sql_mode'))[0];
  const before = await session();
  const stock = open({ mysql: pool, inventory: unique() });
  await assert.rejects(stock.setItem('cap', { available: 5 }), {
    code: 'unavailable',
    condition: 'schema-behind',
  });
  assert.deepEqual([await stock.migrate(), await stock.migrate()], [4, 0]);
  await stock.setItem('cap', { available: 5 });
  await Promise.allSettled(times(20, () => stock.deduct(lines('cap'))));
  assert.deepEqual([(await stock.reap()).done, (await stock.getItem('cap')).sold], [true, 5]);
  stock.close();
  assert.deepEqual(await session(), before);
});

test('wrong options are named at once, and a missing pool does not move the stock to Redis', () => {
  for (const [options, message] of [
    [{}, /"mysql": is required/],
    [{ mysql: undefined, redis: redisClient }, /"mysql": is required/],
    [{ mysql: mysql.url }, /mysql2 pool/],
    [{ redis: {} }, /ioredis/],
    [{ mysql: sql, inventroy: 'a' }, /"inventroy": there is no such option/],
  ]) {
    assert.throws(() => createStock(options), { name: 'TypeError', message });
  }
});

test('a pool without autocommit sells, and keeps that setting', async (t) => {
  const pool = createPool({ uri: mysql.url, connectionLimit: 1 });
  t.after(() => pool.end());
  await pool.query('SET autocommit = 0');
  const stock = open({ mysql: pool, inventory: unique() });
  await stock.setItem('cap', { available: 2 });
  await stock.deduct(lines('cap'));
  assert.equal((await stock.getItem('cap')).available, 1);
  assert.deepEqual((await pool.query('SELECT @@autocommit AS isOn'))[0], [{ isOn: 0 }]);
});

test('a key in any script names the same request here and over HTTP', async () => {
  const { shop, port } = await host();
  const { inventory } = await shop({ cap: 10 });
  const remote = createClient({ url: `http://127.0.0.1:${port}`, key: KEYS.STOCKLOCK_ADMIN_KEY, inventory });
  const local = open({ mysql: sql, redis: redisClient, inventory });
  for (const idempotencyKey of ['café-1', '中-1', '注文-1']) {
    const buy = (stock) => stock.deduct(lines('cap'), { idempotencyKey });
    assert.deepEqual(await buy(local), await buy(remote));
  }
});

test('a signal ends a read that the server does not answer', async () => {
  const { link, url } = await linkTo(redis.url);
  const client = new Redis(url);
  lab.onClose(() => client.disconnect());
  link.delayMs = 500;
  const read = open({ redis: client }).getItem('cap', { signal: AbortSignal.timeout(10) });
  await assert.rejects(read, { name: 'TimeoutError' });
});
