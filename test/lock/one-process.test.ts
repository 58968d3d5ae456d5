import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { acquire, DEFERRED, grouped, locked, resume, tryAcquire, withLock } from '../../lib/lock/index.ts';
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
  const submit = grouped(Object.create({ backend }), (jobs) => jobs);
  assert.equal(await submit(key, 1), 1);
  await assert.rejects(submit(key, 1, Object.create({ signal: AbortSignal.abort() })), {
    name: 'AbortError',
  });
  const token = await (await acquire({ backend, key })).handOver({ forMs: 60_000 });
  await (await resume(Object.create({ backend, token }))).release();
  await locked(Object.create({ backend, key, minHoldMs: 60_000 }), () => {})({}, {});
  assert.equal(await tryAcquire(Object.create({ backend, key })), undefined);
});

test('a loss that is first seen at the release does not fail a job that was deferred', async () => {
  const [key, groups] = [unique(), []];
  const submit = grouped({ backend, leaseMs: 600 }, async (jobs) => {
    if (groups.push(jobs) > 1) return sleep(700, jobs);
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 650);
    return [jobs[0], DEFERRED];
  });
  assert.deepEqual(await Promise.all([submit(key, 1), submit(key, 2)]), [1, 2]);
});

test('a thrown value with no text form, or with a field that cannot be read, fails only its job', async () => {
  const unreadable = Object.defineProperty(new Error(), 'field', { enumerable: true, get: assert.fail });
  for (const thrown of [Object.create(null), unreadable])
    await assert.rejects(grouped({ backend }, () => Promise.reject(thrown))(unique(), 1), Error);
});

/** Lets a holder that hangs take whatever `queue` submits. Then its lease goes to `lease`. */
async function takenAndLost(policy, queue, whileTaken) {
  const [key, hanging] = [unique(), Promise.withResolvers()];
  const group = { backend, name: 'lost', idempotent: true };
  const gate = await acquire({ backend, key });
  let taken = [];
  grouped({ ...group, backend: open(redis.url) }, (jobs) => {
    taken = jobs;
    return hanging.promise.then(() => jobs);
  })(key, 0);
  await untilQueued(backend, key, 1);
  const jobs = await queue(
    grouped({ ...group, ...policy }, (all) => all),
    key,
  );
  await untilQueued(backend, key, 2);
  await gate.release();
  await until(() => taken.length > 1);
  const blocking = acquire({ backend: open(redis.url), key });
  await untilQueued(backend, key, 1);
  await whileTaken();
  await backend.forceRelease(key);
  const lease = await blocking;
  await untilQueued(backend, key, 1);
  hanging.resolve();
  return { jobs, lease };
}
const outcomeOf = (job) => job.catch((error) => error.name);

test('a signal ends the wait of a job that has queued again after its wait limit', async () => {
  const stop = new AbortController();
  const { jobs, lease } = await takenAndLost(
    { waitMs: 2000, leaseMs: 60_000 },
    (submit, key) => [outcomeOf(submit(key, 1, { signal: stop.signal }))],
    () => sleep(2100),
  );
  stop.abort();
  assert.equal(
    await Promise.race([jobs[0], sleep(5000, 'waiting', { ref: false })]),
    'LockOutcomeUnknownError',
  );
  await lease.release();
});

test('an idempotent job runs again although one that shared its request was called off', async () => {
  const [opener, stop] = [new AbortController(), new AbortController()];
  const { jobs, lease } = await takenAndLost(
    { waitMs: 60_000 },
    async (submit, key) => {
      const all = [opener, stop, {}].map(({ signal }, job) => outcomeOf(submit(key, job, { signal })));
      // The first job went alone. The other two share the request after it.
      opener.abort();
      await all[0];
      return all.slice(1);
    },
    () => stop.abort(),
  );
  await lease.release();
  assert.deepEqual(await Promise.all(jobs), ['LockOutcomeUnknownError', 2]);
});
