import assert from 'node:assert/strict';
import { test } from 'node:test';
import { memoryLocks } from 'stocklock/memory';
import { nightlyReport } from '../../docs/examples/cron-job.ts';
import { reprice } from '../../docs/examples/fenced-update.ts';
import { open } from '../support/locks.ts';
import { lab, mysql, redis, sql, times } from '../support/world.ts';

Object.assign(process.env, { REDIS_URL: redis.url, MYSQL_URL: mysql.url });

test('a lock per product loses no update', async () => {
  const example = await import('../../docs/examples/lock-per-product.ts');
  lab.onClose(() => example.redis.disconnect());
  const responses = await Promise.all(
    times(40, (n) => example.handler({ pathParameters: { id: n % 2 } }, {})),
  );
  assert.deepEqual(
    responses.map(({ body }) => Number(body)),
    times(40, (n) => Math.floor(n / 2) + 1),
  );
});

test('a cron job does not overlap itself', async () => {
  const backend = memoryLocks();
  const overlapping = async () => assert.equal(await nightlyReport(backend, assert.fail), 'skipped');
  for (const _ of [1, 2]) assert.equal(await nightlyReport(backend, overlapping), 'ran');
});

test('the fence keeps out a holder whose lease ran out', async () => {
  await sql.query('CREATE TABLE prices (id INT PRIMARY KEY, cents INT, fence BIGINT NOT NULL DEFAULT 0)');
  await sql.query('INSERT INTO prices (id, cents) VALUES (1, 100)');
  const { promise: hasRead, resolve } = Promise.withResolvers();
  const newer = hasRead.then(() => reprice(sql, { backend: open(redis.url) }, 1, async (cents) => cents * 2));
  const older = reprice(sql, { backend: open(redis.url), maxHoldMs: 500 }, 1, async (cents) => {
    resolve();
    await newer;
    return cents + 1;
  });
  await assert.rejects(older, /newer holder/);
  assert.deepEqual((await sql.query('SELECT cents FROM prices'))[0], [{ cents: 200 }]);
});

test('a grouped counter hands out consecutive numbers', async () => {
  await sql.query(
    "CREATE TABLE counters (name VARCHAR(20) PRIMARY KEY, value BIGINT) SELECT 'invoice' AS name, 0 AS value",
  );
  const example = await import('../../docs/examples/grouped-counter.ts');
  lab.onClose(() => example.pool.end());
  assert.deepEqual(
    await Promise.all(times(100, () => example.handler({ count: 2 }, {}))),
    times(100, (n) => 2 * n + 1),
  );
});
