import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { nightlyReport } from '../../docs/examples/cron-job.ts';
import { reprice } from '../../docs/examples/fenced-update.ts';
import { fiveAtATime } from '../../docs/examples/five-at-a-time.ts';
import { refundSteps } from '../../docs/examples/two-functions.ts';
import { open, SERVERS } from '../support/locks.ts';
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

for (const [name, { url }] of Object.entries(SERVERS)) {
  const hosts = times(2, () => open(url));

  test(`a short cron job runs on one of two hosts, although the other is late (${name})`, async () => {
    const overlapping = async () => assert.equal(await nightlyReport(hosts[1], assert.fail), 'skipped');
    assert.equal(await nightlyReport(hosts[0], overlapping), 'ran');
    assert.equal(await nightlyReport(hosts[1], assert.fail), 'skipped');
  });

  test(`two hosts together make five calls at a time (${name})`, async () => {
    let [running, most] = [0, 0];
    const { promise: fiveAreIn, resolve } = Promise.withResolvers();
    async function call() {
      most = Math.max(most, ++running);
      if (running === 5) resolve();
      await fiveAreIn.then(() => sleep(50));
      running--;
    }
    await Promise.all(times(30, (n) => fiveAtATime(hosts[n % 2], call)));
    assert.equal(most, 5);
  });

  test(`a lock spans two functions, and its token works once (${name})`, async () => {
    const steps = [];
    const [one, other] = hosts.map((backend) => refundSteps(backend, async (step) => steps.push(step)));
    const state = await one.request({ orderId: '7' }, {});
    await assert.rejects(other.request({ orderId: '7' }, {}), { name: 'LockBusyError' });
    await other.record(state, {});
    await assert.rejects(one.record(state, {}), { name: 'LockLostError' });
    await other.request({ orderId: '7' }, {});
    assert.deepEqual(steps, ['request', 'record', 'request']);
  });
}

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
