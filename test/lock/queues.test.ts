import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import {
  acquire,
  grouped,
  LockBusyError,
  LockLostError,
  LockOutcomeUnknownError,
  withLock,
} from '../../lib/lock/index.ts';
import { open, SERVERS, spawnLocker, untilQueued } from '../support/locks.ts';
import { linkTo, times, unique, until } from '../support/world.ts';

for (const [name, { url }] of Object.entries(SERVERS)) {
  describe(name, () => {
    const backend = open(url);

    test('killed and frozen waiters are skipped without waiting out their lease, and a thawed one rejoins', async () => {
      const key = unique();
      const lease = await acquire({ backend, key });
      const children = [];
      for (const length of [1, 2]) {
        children.push(spawnLocker({ url, key, leaseMs: 600_000, waitMs: 600_000 }));
        await untilQueued(backend, key, length);
      }
      const [killed, frozen] = children;
      killed.signal('SIGKILL');
      frozen.signal('SIGSTOP');
      const others = [open(url), open(url)];
      // Were every hand-off to wait for the one-second check, these would run out of time.
      const waiters = times(60, (index) =>
        withLock({ backend: others[index % 2], key, waitMs: 20_000 }, () => {}),
      );
      await untilQueued(backend, key, 62);
      await lease.release();
      await Promise.all(waiters);
      frozen.signal('SIGCONT');
      await frozen.event('holding');
      frozen.goOn();
      assert.equal((await frozen.event('done')).error, undefined);
    });

    test('uncontended, a lock and its release are two round trips', async () => {
      const { link, url: through } = await linkTo(url);
      const options = { backend: open(through), key: unique() };
      await withLock(options, () => {});
      const before = link.requests;
      for (let cycle = 0; cycle < 20; cycle++) await withLock(options, () => {});
      assert.equal(link.requests - before, 40);
    });

    test("a waiter's traffic does not grow with the hand-offs ahead of it", async () => {
      const key = unique();
      const { link, url: through } = await linkTo(url);
      const last = open(through);
      const crowd = [open(url), open(url)];
      const requestsBehind = async (count) => {
        const lease = await acquire({ backend, key });
        const ahead = times(count, (index) =>
          withLock({ backend: crowd[index % 2], key, waitMs: 60_000 }, () => {}),
        );
        await untilQueued(backend, key, count);
        const [before, startMs] = [link.requests, Date.now()];
        const mine = withLock({ backend: last, key, waitMs: 60_000 }, () => {});
        await untilQueued(backend, key, count + 1);
        await lease.release();
        await Promise.all([...ahead, mine]);
        // Each second of waiting costs one check, and on MySQL one more call to listen.
        return link.requests - before - 2 * Math.floor((Date.now() - startMs) / 1000);
      };
      await requestsBehind(1);
      const requests = await requestsBehind(100);
      assert.ok(requests <= 15, `${requests} requests`);
    });

    test('a job that gives up around the moment it is taken is never both busy and run', async () => {
      const key = unique();
      const ran = new Set();
      const serve = async (jobs) => {
        for (const job of jobs) ran.add(job);
        await sleep(4);
        return jobs;
      };
      const endings = await Promise.all(
        times(12, async (client) => {
          const submit = grouped({ backend: open(url), name: 'shared', waitMs: 1 + client }, serve);
          const own = [];
          for (const job of times(30, (round) => `${client}.${round}`))
            own.push([job, await submit(key, job).catch((error) => error)]);
          return own;
        }),
      );
      const busy = endings.flat().filter(([, ending]) => ending instanceof LockBusyError);
      const answered = endings.flat().filter(([, ending]) => !(ending instanceof Error));
      assert.ok(busy.length > 0 && answered.length > 0);
      assert.deepEqual(
        busy.filter(([job]) => ran.has(job)),
        [],
      );
      assert.deepEqual(
        answered.filter(([job, result]) => job !== result || !ran.has(job)),
        [],
      );
    });

    /** A child process holds the lock with our job in its group. */
    async function takenByChild(options) {
      const key = unique();
      const gate = await acquire({ backend, key });
      const child = spawnLocker({ url, key, job: 'theirs', name: 'shared', leaseMs: 900, waitMs: 30_000 });
      await untilQueued(backend, key, 1);
      const ranHere = [];
      const serve = (jobs) => jobs.map((job) => ranHere.push(job) && `${job} by the parent`);
      const { link, url: through } = await linkTo(url);
      const ending = grouped({ backend: open(through), name: 'shared', ...options }, serve)(
        key,
        'ours',
      ).catch((error) => error);
      await untilQueued(backend, key, 2);
      const queuedAtMs = Date.now();
      // Any job of the first group may lead it, so ours hears nothing until the child does.
      await until(() => link.openConnections >= (name === 'redis' ? 2 : 1));
      link.silence('all');
      await gate.release();
      assert.deepEqual((await child.event('holding')).jobs, ['theirs', 'ours']);
      link.silence('none');
      return { child, ending, ranHere, queuedAtMs };
    }

    test('a job taken by a holder that stalls is outcome-unknown, not busy, and is not run again', async () => {
      const { child, ending, ranHere } = await takenByChild({});
      child.signal('SIGSTOP');
      assert.ok((await ending) instanceof LockOutcomeUnknownError);
      child.goOn();
      child.signal('SIGCONT');
      assert.equal((await child.event('done')).error, undefined);
      assert.deepEqual(ranHere, []);
    });

    test('when its holder dies, a job runs again only if it was declared idempotent', async () => {
      const plain = await takenByChild({});
      plain.child.signal('SIGKILL');
      const idempotent = await takenByChild({ idempotent: true });
      idempotent.child.signal('SIGKILL');
      assert.ok((await plain.ending) instanceof LockOutcomeUnknownError);
      assert.deepEqual(plain.ranHere, []);
      assert.equal(await idempotent.ending, 'ours by the parent');
    });

    test('a job that was taken in time is served after its wait limit, even if its holder dies then', async () => {
      const slow = await takenByChild({ waitMs: 4000 });
      const dying = await takenByChild({ waitMs: 4000, idempotent: true });
      await until(() => Date.now() > dying.queuedAtMs + 4100);
      slow.child.goOn();
      dying.child.signal('SIGKILL');
      assert.equal(await slow.ending, 'ours by the child');
      assert.equal(await dying.ending, 'ours by the parent');
    });

    test('an idempotent group that throws is split until only the malformed job fails', async () => {
      const submit = grouped({ backend, idempotent: true }, (jobs) => jobs.map((job) => job.name.length));
      const key = unique();
      const endings = await Promise.allSettled(
        [{ name: 'a' }, { name: 'bb' }, null, { name: 1n }, { name: 'cccc' }].map((job) => submit(key, job)),
      );
      assert.deepEqual(
        endings.map(({ value, reason }) => value ?? reason.name),
        [1, 2, 'TypeError', 'TypeError', 4],
      );
    });

    test('jobs of one process that share a request keep their own signals', async () => {
      const key = unique();
      const seen = [];
      const submit = grouped({ backend: open(url) }, (jobs) => jobs.map((job) => seen.push(job) && job));
      const lease = await acquire({ backend, key });
      const callers = times(3, () => new AbortController());
      const endings = callers.map(({ signal }, job) =>
        submit(key, job, { signal }).catch((reason) => reason),
      );
      for (const job of [0, 1]) {
        await untilQueued(backend, key, 1);
        const reason = new LockLostError('another key');
        callers[job].abort(reason);
        assert.equal(await endings[job], reason);
      }
      await lease.release();
      assert.equal(await endings[2], 2);
      assert.deepEqual(seen, [2]);
    });

    test("a thenable that rejects fails only its own job, and a group's handler may re-enter its key", async () => {
      const key = unique();
      const thenable = (promise) =>
        Object.defineProperty({}, promise.then.name, { value: promise.then.bind(promise) });
      const serve = (jobs) =>
        jobs.map((job) => thenable(withLock({ backend, key }, () => job ?? assert.fail('no job'))));
      const submit = grouped({ backend }, serve);
      const endings = await Promise.allSettled([1, null, 3].map((job) => submit(key, job)));
      assert.deepEqual(
        endings.map(({ value, reason }) => value ?? reason.message),
        [1, 'no job', 3],
      );
    });

    test("jobs in their holder's own process do not hang with it", async () => {
      const key = unique();
      const submit = grouped({ backend, leaseMs: 300, maxHoldMs: 600 }, () => new Promise(() => {}));
      submit(key, 'leader');
      await assert.rejects(submit(key, 'follower'), LockOutcomeUnknownError);
    });

    test('under contention a full queue refuses jobs as busy, and serves the rest once each', async () => {
      const key = unique();
      const ran = [];
      const serve = async (jobs) =>
        sleep(
          5,
          jobs.map((job) => ran.push(job) && job),
        );
      const endings = await Promise.all(
        times(10, async (client) => {
          const submit = grouped({ backend: open(url), name: 'shared', maxQueue: 2 }, serve);
          const own = [];
          for (let round = 0; round < 20; round++)
            own.push(await submit(key, client * 100 + round).catch(({ name }) => name));
          return own;
        }),
      );
      assert.ok(endings.flat().includes('LockBusyError'));
      assert.deepEqual(
        endings
          .flat()
          .filter((ending) => ending !== 'LockBusyError')
          .sort(),
        ran.sort(),
      );
    });
  });
}
