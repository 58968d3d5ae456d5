import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { acquire, grouped, LockBusyError, withLock } from '../../lib/lock/index.ts';
import { open, untilQueued } from '../support/locks.ts';
import { linkTo, mysql, sql, times, unique, until } from '../support/world.ts';

// What keeps the MySQL lock cheap when many instances wait at once.

const backend = open(mysql.url);

/** Separate instances with open connections, so that their next jobs arrive together. */
async function instances(count, url, { served = [], ...options } = {}) {
  const serve = (jobs) => jobs.map((job) => served.push(job) && job);
  const submits = times(count, () =>
    grouped({ backend: open(url), name: 'crowd', waitMs: 60_000, ...options }, serve),
  );
  for (const submit of submits) await submit(unique(), 'warm-up');
  served.length = 0;
  return { submits, served };
}

test('most of a crowd waits out a long hold without a second connection, and each job runs once', async () => {
  const key = unique();
  const { link, url } = await linkTo(mysql.url);
  const { submits, served } = await instances(100, url);
  const lease = await acquire({ backend, key });
  const requestsBefore = link.requests;
  const results = Promise.all(submits.map((submit, job) => submit(key, job)));
  await untilQueued(backend, key, 100);
  await until(() => link.requests >= requestsBefore + 200);
  await lease.release();
  const jobs = times(100, (job) => job);
  assert.deepEqual([await results, served.toSorted((a, b) => a - b)], [jobs, jobs]);
  assert.ok(link.connections < 170, `${link.connections} connections`);
});

test('jobs that arrive just behind a silent one are served without it', async () => {
  const key = unique();
  const { link, url } = await linkTo(mysql.url);
  const silent = await instances(1, url);
  const { submits } = await instances(5, mysql.url);
  const lease = await acquire({ backend, key });
  link.silence('replies');
  const first = silent.submits[0](key, 'silent');
  await untilQueued(backend, key, 1);
  const results = Promise.all(submits.map((submit, job) => submit(key, job)));
  await untilQueued(backend, key, 6);
  await lease.release();
  assert.deepEqual(await results, [0, 1, 2, 3, 4]);
  link.silence('none');
  assert.deepEqual([await first, silent.served], ['silent', []]);
});

test("a waiter joins and gives up without waiting for the lock's row", async () => {
  const key = unique();
  await using _lease = await acquire({ backend, key, leaseMs: 60_000 });
  const blocker = await sql.getConnection();
  await blocker.query('START TRANSACTION');
  await blocker.query('SELECT 1 FROM stocklock_locks WHERE name = ? FOR UPDATE', [key]);
  const ending = await acquire({ backend: open(mysql.url), key, waitMs: 100 }).catch((error) => error);
  await blocker.query('COMMIT').finally(() => blocker.release());
  assert.ok(ending instanceof LockBusyError, ending);
});

/** A job that holds the lock, and blocks those that arrive next, until `end`. */
async function slowHolder(key) {
  const [held, over] = [Promise.withResolvers(), Promise.withResolvers()];
  const submit = grouped({ backend, name: 'crowd' }, (jobs) => {
    held.resolve();
    return over.promise.then(() => jobs);
  });
  const first = submit(key, 'slow');
  await held.promise;
  return { first, end: over.resolve };
}

test('a follower that blocked for longer than its lease leads with a fresh one', async () => {
  const key = unique();
  const { submits } = await instances(4, mysql.url, { leaseMs: 900 });
  const { first, end } = await slowHolder(key);
  const results = Promise.all(submits.map((submit, job) => submit(key, job)));
  await untilQueued(backend, key, 4);
  const queuedAtMs = Date.now();
  await until(() => Date.now() > queuedAtMs + 1000);
  end();
  assert.deepEqual([await first, await results], ['slow', [0, 1, 2, 3]]);
});

test('a follower that has gone silent is not given the lock, nor the jobs of others', async () => {
  const key = unique();
  const { link, url } = await linkTo(mysql.url);
  const silent = await instances(1, url);
  const { submits } = await instances(1, mysql.url);
  const { first, end } = await slowHolder(key);
  link.silence('replies');
  const ofSilent = silent.submits[0](key, 'silent');
  await untilQueued(backend, key, 1);
  const result = submits[0](key, 'healthy');
  await untilQueued(backend, key, 2);
  end();
  assert.deepEqual([await first, await result], ['slow', 'healthy']);
  link.silence('none');
  assert.equal(await ofSilent, 'silent');
});

test('a job in a crowd that is called off leaves without waiting for the job ahead', async () => {
  const key = unique();
  const { submits, served } = await instances(1, mysql.url);
  const { first, end } = await slowHolder(key);
  const caller = new AbortController();
  const ending = submits[0](key, 'called off', { signal: caller.signal }).catch((reason) => reason);
  await untilQueued(backend, key, 1);
  caller.abort('no longer wanted');
  assert.equal(
    await Promise.race([ending, sleep(1500, 'still blocked', { ref: false })]),
    'no longer wanted',
  );
  end();
  assert.deepEqual([await first, served], ['slow', []]);
});

test('a job keeps its turn when only a later one of its group is listening', async () => {
  const key = unique();
  const served = [];
  const [other] = (await instances(1, mysql.url, { served, name: 'other' })).submits;
  const [later] = (await instances(1, mysql.url, { served })).submits;
  const { link, url } = await linkTo(mysql.url);
  const [silent] = (await instances(1, url, { served })).submits;
  const lease = await acquire({ backend, key });
  link.silence('replies');
  const waiters = [];
  for (const start of [
    () => other(key, 'other'),
    () => silent(key, 'silent'),
    () => withLock({ backend: open(mysql.url), key }, () => served.push('plain')),
    () => later(key, 'later', { signal: new AbortController().signal }),
  ]) {
    waiters.push(start());
    await untilQueued(backend, key, waiters.length);
  }
  await lease.release();
  await waiters[2];
  link.silence('none');
  await Promise.all(waiters);
  assert.deepEqual(served, ['other', 'silent', 'later', 'plain']);
});
