import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { acquire, DEFERRED, grouped, locked, tryAcquire, withLock } from '../../lib/lock/index.ts';
import { open, untilQueued } from '../support/locks.ts';
import { linkTo, redis, times, unique, until } from '../support/world.ts';

const backend = open(redis.url);

test('re-entries that start side by side take turns, although one takes another key first', async () => {
  const [first, second] = [unique(), unique()].sort();
  let count = 0;
  async function increment(key) {
    await using _lease = await acquire({ backend, key });
    const before = count;
    await sleep(100);
    count = before + 1;
  }
  await withLock({ backend, key: second }, () =>
    Promise.all([increment(second), increment([first, second])]),
  );
  assert.equal(count, 2);
});

test('one waiter watches for all of its process, although others between them give up', async () => {
  const { link, url } = await linkTo(redis.url);
  const options = { backend: open(url), key: unique(), waitMs: 60_000 };
  const lease = await acquire({ backend, key: options.key });
  const waiters = [];
  for (const _ of times(30, String)) {
    waiters.push(withLock(options, () => {}));
    assert.equal(await tryAcquire(options), undefined);
  }
  const [requestsBefore, sinceMs] = [link.requests, Date.now()];
  await until(() => link.requests >= requestsBefore + 10 || Date.now() > sinceMs + 2500);
  assert.ok(link.requests < requestsBefore + 10);
  await lease.release();
  await Promise.all(waiters);
});

test('a job that is deferred after its lease was lost shares the place of its process', async () => {
  const [key, groups] = [unique(), []];
  const submit = grouped({ backend, leaseMs: 600 }, async (jobs, { signal }) => {
    if (groups.push(jobs) > 1) return jobs;
    await until(() => signal.aborted);
    return [DEFERRED];
  });
  const first = submit(key, 1);
  await until(() => groups.length);
  const blocking = acquire({ backend: open(redis.url), key });
  await untilQueued(backend, key, 1);
  await backend.forceRelease(key);
  const lease = await blocking;
  await untilQueued(backend, key, 1);
  const second = submit(key, 2);
  assert.equal((await backend.list([key]))[0].queueLength, 1);
  await lease.release();
  assert.deepEqual(await Promise.all([first, second]), [1, 2]);
});

test('inherited options count', async () => {
  const key = unique();
  assert.equal(await grouped(Object.create({ backend }), (jobs) => jobs)(key, 1), 1);
  await locked(Object.create({ backend, key, minHoldMs: 60_000 }), () => {})({}, {});
  assert.equal(await tryAcquire({ backend, key }), undefined);
});
