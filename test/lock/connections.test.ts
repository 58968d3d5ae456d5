import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { Redis } from 'ioredis';
import { createConnection, createPool } from 'mysql2/promise';
import {
  acquire,
  grouped,
  LockBackendError,
  LockBusyError,
  tryAcquire,
  withLock,
} from '../../lib/lock/index.ts';
import { mysqlLocks } from '../../lib/lock/mysql/index.ts';
import { redisLocks } from '../../lib/lock/redis/index.ts';
import { open, SERVERS, untilQueued } from '../support/locks.ts';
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
  until,
} from '../support/world.ts';

for (const [name, { url }] of Object.entries(SERVERS)) {
  describe(name, () => {
    const direct = open(url);
    const holderOf = async (key) => (await direct.list([key]))[0]?.holder;

    async function warmedUp() {
      const key = unique();
      const { link, url: through } = await linkTo(url);
      const backend = open(through);
      await withLock({ backend, key }, () => {});
      return { link, backend, key };
    }

    test('an acquire whose connection closes is resent at once, and is one grant that one release frees', async () => {
      const { link, backend, key } = await warmedUp();
      link.silence('replies');
      // The lease would be over before the wait for a reply is.
      const acquiring = acquire({ backend, key, leaseMs: 2800 });
      const { fence } = await until(() => holderOf(key));
      link.cut();
      const lease = await acquiring;
      assert.equal(lease.fence, fence);
      await lease.release();
      assert.deepEqual(await direct.list([key]), []);
    });

    test('an acquire that timed out leaves no ghost lock when it arrives after all', async () => {
      const { link, backend, key } = await warmedUp();
      link.silence('all');
      await assert.rejects(acquire({ backend, key, waitMs: 0, leaseMs: 600_000 }), LockBackendError);
      link.silence('none');
      await withLock({ backend, key }, () => {});
    });

    test('a wait ends at its deadline when the socket goes silent, and not as busy', async () => {
      const { link, backend, key } = await warmedUp();
      const lease = await acquire({ backend: direct, key });
      const waiting = acquire({ backend, key, waitMs: 800 }).catch((error) => error);
      await untilQueued(direct, key, 1);
      link.silence('all');
      assert.ok(
        (await Promise.race([waiting, sleep(5000, 'hung', { ref: false })])) instanceof LockBackendError,
      );
      await lease.release();
    });

    test('a waiter keeps its place when its sockets are cut', async () => {
      const { link, backend, key } = await warmedUp();
      const lease = await acquire({ backend: direct, key });
      const order = [];
      const first = withLock({ backend, key }, () => order.push('first'));
      await untilQueued(direct, key, 1);
      const second = withLock({ backend: open(url), key }, () => order.push('second'));
      await untilQueued(direct, key, 2);
      link.cut();
      await until(() => link.openConnections === 0);
      await until(() => link.openConnections === 2);
      await lease.release();
      await Promise.all([first, second]);
      assert.deepEqual(order, ['first', 'second']);
    });

    test('the first request after the connections closed unnoticed succeeds', async () => {
      const { link, backend, key } = await warmedUp();
      link.cut();
      assert.equal(await withLock({ backend, key }, () => 'done'), 'done');
    });

    for (const [spread, keyOf] of [
      ['one key', () => 'same'],
      ['a thousand keys', (index) => `key ${index}`],
    ]) {
      test(`a thousand concurrent requests on ${spread} use a bounded number of connections`, async () => {
        const { link, backend } = await warmedUp();
        const results = await Promise.all(
          times(1000, (index) => withLock({ backend, key: keyOf(index), waitMs: 90_000 }, () => index)),
        );
        assert.equal(new Set(results).size, 1000);
        assert.ok(link.connections <= (name === 'redis' ? 4 : 8), `${link.connections} connections`);
      });
    }
  });
}

test('a script flush between acquire and release does no harm', async () => {
  const options = { backend: open(redis.url), key: unique() };
  await withLock(options, () => {});
  await withLock(options, () => redisClient.script('FLUSH'));
  assert.deepEqual(await options.backend.list([options.key]), []);
});

test('a job that a restarted Redis brings back is not run, since its caller may have had another answer', async () => {
  const server = await lab.redis();
  const seen = [];
  const submitOn = (backend, more) =>
    grouped({ backend, name: 'zombie', ...more }, (jobs) => jobs.map((job) => seen.push(job)));
  const backend = open(server.url);
  const { link, url } = await linkTo(server.url);
  const lease = await acquire({ backend, key: 'a', leaseMs: 60_000 });
  const abandoned = submitOn(open(url), { waitMs: 60_000 })('a', 'old').catch(() => {});
  await untilQueued(backend, 'a', 1);
  link.close();
  await abandoned;
  await server.daemon.stop();
  await server.daemon.start();
  const urgent = submitOn(open(server.url))('a', 'new', { urgent: true });
  await until(() => untilQueued(backend, 'a', 2).catch(() => false));
  await lease.release();
  await urgent;
  assert.deepEqual(seen, ['new']);
});

test("an offer that comes after a waiter's periodic check still wakes it", async () => {
  const [backend, key] = [open(redis.url), unique()];
  const lease = await acquire({ backend, key });
  const [request, witness] = [key, `${key} too`].map((name) =>
    backend.request({ permits: 1, key: name, abandonAfterMs: 60_000, maxQueue: 9, holder: {} }),
  );
  const other = await acquire({ backend, key: `${key} too` });
  for (const each of [request, witness]) await each.enter(1000);
  // The first wake-up says that the subscription is up. The second is left waiting, as when its timer fires.
  await Promise.all([request.wait(), witness.wait()]);
  request.wait();
  await request.enter(1000);
  await lease.release();
  await other.release();
  await witness.wait();
  assert.equal((await Promise.race([request.wait(), sleep(100)]))?.state, 'offered');
});

test('a lease that 0.1.0 took on Redis stands until it expires, and its scripts then fail', async () => {
  const [backend, key] = [open(redis.url), 'format-1'];
  const expiresAt = Date.now() + 1500;
  await redisClient.hset(`stocklock:lock:{${key}}`, { owner: 'old:1', fence: 1, expiresAt, holder: '{}' });
  await withLock({ backend, key, permits: 2 }, async () => {
    assert.ok(Date.now() >= expiresAt);
    await assert.rejects(redisClient.hmget(`stocklock:lock:{${key}}`, 'owner'), /WRONGTYPE/);
  });
});

test('where a script may not publish, as on a sharded service, its caller wakes the waiter', async (t) => {
  await redisClient.acl('SETUSER', 'scripts', 'on', '>secret', '~*', '+@all', 'resetchannels');
  const client = new Redis(redis.url.replace(/\/\/(.*@)?/, '//scripts:secret@'));
  t.after(() => client.disconnect());
  t.mock.method(client, 'publish', (...message) => redisClient.publish(...message));
  const key = unique();
  const lease = await acquire({ backend: redisLocks(client), key });
  const request = open(redis.url).request({
    permits: 1,
    key,
    abandonAfterMs: 60_000,
    maxQueue: 9,
    holder: {},
  });
  await request.enter(1000);
  await request.wait();
  await lease.release();
  assert.equal((await Promise.race([request.wait(), sleep(5000, null, { ref: false })]))?.state, 'offered');
});

test('20,000 free keys that are taken at once on MySQL are all granted', async () => {
  const backend = open(mysql.url);
  const fences = await Promise.all(
    times(20_000, (n) => withLock({ backend, key: `free ${n}`, waitMs: 120_000 }, ({ fence }) => fence)),
  );
  assert.equal(fences.filter((fence) => fence > 0).length, 20_000);
});

test('a client or a connection of the wrong kind is named at once', async (t) => {
  const connection = await createConnection(mysql.url);
  t.after(() => connection.end());
  assert.throws(() => mysqlLocks(connection), { name: 'TypeError', message: /mysql2 pool/ });
  for (const client of [{ eval() {} }, { defineCommand() {} }, redis.url])
    assert.throws(() => redisLocks(client), { name: 'TypeError', message: /ioredis/ });
});

test("waiters never take the holder's connection, even from a pool of one", async () => {
  const pool = createPool({ uri: mysql.url, connectionLimit: 1 });
  const backend = mysqlLocks(pool);
  const rows = await Promise.all(
    times(50, (n) => withLock({ backend, key: 'pooled' }, () => pool.query('SELECT ? AS n', [n]))),
  );
  assert.deepEqual(
    rows.map(([[{ n }]]) => n),
    times(50, (n) => n),
  );
  backend.close();
  await pool.end();
});

test("killing the holder's MySQL session gives the lease to nobody else", async () => {
  const key = unique();
  const other = open(mysql.url);
  await withLock({ backend: open(mysql.url), key }, async () => {
    const [[{ id }]] = await sql.query('SELECT IS_USED_LOCK(id) AS id FROM stocklock_leases WHERE name = ?', [
      key,
    ]);
    await sql.query(`KILL ${id}`);
    await assert.rejects(acquire({ backend: other, key, waitMs: 500 }), LockBusyError);
  });
  await (await tryAcquire({ backend: other, key })).release();
});

test('two reapers during takeovers and renewals delete no live lock, and no deadlock reaches a caller', async () => {
  for (const { url } of Object.values(SERVERS)) {
    let isRunning = true;
    const reapers = times(2, async () => {
      const backend = open(url);
      let removed = 0;
      while (isRunning) removed += (await backend.reap()).locks;
      return removed;
    });
    const inside = new Set();
    const workers = times(6, async (worker) => {
      const backend = open(url);
      for (let round = 0; round < 12; round++) {
        const key = `reaped ${(worker + round) % 3}`;
        for (const abandoned of [key, unique()]) {
          const dead = backend.request({
            permits: 1,
            key: abandoned,
            abandonAfterMs: 1,
            maxQueue: 0,
            holder: { host: 'gone', pid: 0 },
          });
          await dead.enter(3).finally(() => dead.close());
        }
        await withLock({ backend, key, leaseMs: 1200, waitMs: 30_000 }, async () => {
          assert.ok(!inside.has(key));
          inside.add(key);
          await sleep(round === 5 ? 500 : 2);
          inside.delete(key);
        });
      }
    });
    await Promise.all(workers).finally(() => {
      isRunning = false;
    });
    assert.ok((await Promise.all(reapers)).reduce((a, b) => a + b) > 0);
  }
});

test('missing tables are named, and migrations from several processes at once apply once', async () => {
  const url = await emptyDatabase();
  await assert.rejects(acquire({ backend: open(url), key: 'a' }), ({ cause }) =>
    /run migrate/.test(cause.message),
  );
  assert.deepEqual((await Promise.all(times(4, () => open(url).migrate()))).sort(), [0, 0, 0, 2]);
  await withLock({ backend: open(url), key: 'a' }, () => {});
});
