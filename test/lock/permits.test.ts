import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { acquire, tryAcquire } from '../../lib/lock/index.ts';
import { open, SERVERS, spawnLocker, untilQueued } from '../support/locks.ts';
import { times, unique, until } from '../support/world.ts';

const PATIENT = { waitMs: 60_000 };
const SHORT = { leaseMs: 2000 };

for (const [name, { url }] of Object.entries(SERVERS)) {
  describe(name, { concurrency: 2 }, () => {
    const backend = open(url);
    const fencesOf = async (key) => (await backend.list([key]))[0]?.holders.map(({ fence }) => fence) ?? [];

    test('killed and paused processes give up their permits, and no more than those', async () => {
      const key = unique();
      const options = { url, key, permits: 3, ...PATIENT, ...SHORT };
      const [killed, paused, healthy] = times(3, () => spawnLocker(options));
      const [, , { fence }] = await Promise.all(
        [killed, paused, healthy].map((each) => each.event('holding')),
      );
      const waiters = [];
      for (const place of [1, 2, 3, 4]) {
        waiters.push(spawnLocker(options));
        await untilQueued(backend, key, place);
      }
      const [deadWaiter, first, second, last] = waiters;

      for (const each of [deadWaiter, killed]) each.signal('SIGKILL');
      paused.signal('SIGSTOP');
      let expected = null;
      Promise.all([first, second].map((each) => each.event('holding'))).then((grants) => {
        expected = [fence, ...grants.map((grant) => grant.fence)];
      });
      await until(async () => {
        assert.ok((await fencesOf(key)).length <= 3);
        return expected;
      });

      paused.signal('SIGCONT');
      paused.goOn();
      assert.equal((await paused.event('resumed')).aborted, true);
      assert.equal((await paused.event('done')).error, 'LockLostError');
      assert.deepEqual(await fencesOf(key), expected);
      await untilQueued(backend, key, 1);
      healthy.goOn();
      assert.equal((await healthy.event('done')).error, undefined);
      await last.event('holding');
    });

    test('a writer waits for the readers ahead of it, dead ones too, and for none behind it', async () => {
      const key = unique();
      const reader = { url, key, mode: 'shared', ...PATIENT, ...SHORT };
      const [killed, paused, healthy] = times(3, () => spawnLocker(reader));
      const [, , { fence }] = await Promise.all(
        [killed, paused, healthy].map((each) => each.event('holding')),
      );
      const writing = acquire({ backend, key, ...PATIENT });
      await untilQueued(backend, key, 1);
      const later = spawnLocker(reader);
      await untilQueued(backend, key, 2);

      killed.signal('SIGKILL');
      paused.signal('SIGSTOP');
      await until(async () => String(await fencesOf(key)) === String(fence));
      assert.equal(await tryAcquire({ backend: open(url), key, mode: 'shared' }), undefined);
      healthy.goOn();
      const writer = await writing;
      assert.deepEqual(await fencesOf(key), [writer.fence]);
      await writer.release();
      assert.ok((await later.event('holding')).fence > writer.fence);
    });
  });
}
