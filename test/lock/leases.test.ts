import assert from 'node:assert/strict';
import { once } from 'node:events';
import { describe, test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import {
  acquire,
  LockBackendError,
  LockBusyError,
  LockLostError,
  tryAcquire,
  withLock,
} from '../../lib/lock/index.ts';
import { open, SERVERS, spawnLocker, untilQueued } from '../support/locks.ts';
import { linkTo, mysql, redis, redisClient, sql, times, unique, until } from '../support/world.ts';

for (const [name, { url }] of Object.entries(SERVERS)) {
  describe(name, () => {
    const backend = open(url);

    test('a holder paused past its lease reports the loss on waking and leaves the lock alone', async () => {
      const key = unique();
      const child = spawnLocker({ url, key, leaseMs: 600 });
      const { fence } = await child.event('holding');
      child.signal('SIGSTOP');
      await withLock({ backend, key }, (lease) => assert.ok(lease.fence > fence));
      const current = await acquire({ backend, key });
      child.goOn();
      child.signal('SIGCONT');
      assert.equal((await child.event('resumed')).aborted, true);
      assert.equal((await child.event('done')).error, 'LockLostError');
      assert.deepEqual(await child.exited, [0, null]);
      assert.equal((await backend.list([key]))[0].holder.fence, current.fence);
      await current.release();
    });

    test('a signal saved before a freeze is aborted at the first look after it', async () => {
      const frozen = withLock({ backend, key: unique(), leaseMs: 300 }, ({ signal }) => {
        Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 350);
        signal.throwIfAborted();
        assert.fail('went on without the lock');
      });
      await assert.rejects(frozen, LockLostError);
    });

    test('work that blocks the process right after a hand-off keeps its full lease', async () => {
      const key = unique();
      const first = await acquire({ backend, key });
      const second = withLock({ backend: open(url), key }, async ({ signal }) => {
        Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 500);
        await backend.list([key]);
        return signal.aborted;
      });
      await untilQueued(backend, key, 1);
      await first.release();
      assert.equal(await second, false);
    });

    test('releases that race renewals are no loss, and leave no timer or connection', async () => {
      const { link, url: through } = await linkTo(url);
      const own = open(through);
      const timers = () => process.getActiveResourcesInfo().filter((kind) => kind === 'Timeout').length;
      const before = timers();
      // The first renewal is due after a third of the lease.
      await Promise.all(
        times(60, (index) =>
          withLock({ backend: own, key: unique(), leaseMs: 1500 }, () => sleep(470 + index)),
        ),
      );
      for (let cycle = 0; cycle < 200; cycle++) await withLock({ backend: own, key: 'quick' }, () => {});
      assert.ok(timers() <= before);
      own.close();
      await until(() => link.openConnections === (name === 'redis' ? 1 : 0));
    });

    test('a grant whose reply comes after its lease is not treated as held', async () => {
      const key = unique();
      const { link, url: through } = await linkTo(url);
      const slow = open(through);
      await withLock({ backend: slow, key }, () => {});
      link.silence('replies');
      let isOtherInside = false;
      const late = withLock({ backend: slow, key, leaseMs: 400 }, () => isOtherInside);
      await until(async () => (await backend.list([key]))[0]?.holder);
      await withLock({ backend, key }, async () => {
        isOtherInside = true;
        link.silence('none');
        await untilQueued(backend, key, 1);
        isOtherInside = false;
      });
      assert.equal(await late, false);
    });

    test("when the release fails, the handler's error or result still comes out", async () => {
      const run = async (finish) => {
        const { link, url: through } = await linkTo(url);
        return withLock({ backend: open(through), key: unique() }, () => {
          link.close();
          return finish();
        });
      };
      await Promise.all([
        assert.rejects(
          run(() => Promise.reject(new Error('from the handler'))),
          /from the handler/,
        ),
        run(() => 'done').then((result) => assert.equal(result, 'done')),
      ]);
    });

    test('busy, lost and backend down are three different errors', async () => {
      const key = unique();
      const { link, url: through } = await linkTo(url);
      const cutOff = open(through);
      const lease = await acquire({ backend: cutOff, key, leaseMs: 900 });
      const lost = once(lease.signal, 'abort');
      await assert.rejects(acquire({ backend, key, waitMs: 0 }), LockBusyError);
      link.close();
      await assert.rejects(tryAcquire({ backend: cutOff, key }), LockBackendError);
      await lost;
      await assert.rejects(lease.release(), LockLostError);
    });

    test('clocks that are minutes apart still give one holder', async () => {
      const key = unique();
      const behind = spawnLocker({ url, key, clockSkewMs: -600_000, leaseMs: 1500 });
      const first = await behind.event('holding');
      const ahead = spawnLocker({ url, key, clockSkewMs: 600_000, leaseMs: 1500 });
      await untilQueued(backend, key, 1);
      await assert.rejects(acquire({ backend, key, waitMs: 1600 }), LockBusyError);
      assert.equal((await backend.list([key]))[0].holder.fence, first.fence);
      behind.goOn();
      assert.ok((await ahead.event('holding')).fence > first.fence);
      ahead.goOn();
      assert.deepEqual(
        [(await behind.event('done')).error, (await ahead.event('done')).error],
        [undefined, undefined],
      );
    });

    test('after a killed holder, with no reaper, a waiter or a later try gets the lock once the lease is over', async () => {
      const [waitedFor, triedLater] = [unique(), unique()];
      const children = [waitedFor, triedLater].map((key) => spawnLocker({ url, key, leaseMs: 1500 }));
      for (const child of children) await child.event('holding');
      for (const child of children) child.signal('SIGKILL');
      assert.equal(await tryAcquire({ backend, key: triedLater }), undefined);
      await withLock({ backend, key: waitedFor }, () => {});
      await (await until(() => tryAcquire({ backend, key: triedLater }))).release();
    });
  });
}

test('sessions in different time zones agree on when a lease ends', async () => {
  const key = unique();
  const inZone = async (zone, work) => {
    await sql.query('SET GLOBAL time_zone = ?', [zone]);
    return work(open(mysql.url)).finally(() => sql.query("SET GLOBAL time_zone = 'SYSTEM'"));
  };
  const lease = await inZone('-11:00', (backend) => acquire({ backend, key }));
  assert.equal(await inZone('+12:00', (backend) => tryAcquire({ backend, key })), undefined);
  await lease.release();
});

test('the fence grows across a Redis flush, a Redis restart and the loss of the MySQL row', async () => {
  const fenceOn = (url) => withLock({ backend: open(url), key: 'fenced' }, ({ fence }) => fence);
  const losses = [
    [redis, () => redisClient.flushall()],
    [redis, () => redis.daemon.stop('SIGKILL').then(() => redis.daemon.start())],
    [mysql, () => sql.query('DELETE FROM stocklock_locks')],
  ];
  for (const [{ url }, lose] of losses) {
    const before = await fenceOn(url);
    await lose();
    assert.ok((await fenceOn(url)) > before);
  }
});

test('a flush under a holder is reported as a loss', async () => {
  await assert.rejects(
    withLock({ backend: open(redis.url), key: unique() }, () => redisClient.flushall()),
    LockLostError,
  );
});
