import assert from 'node:assert/strict';
import { test } from 'node:test';
import { acquire, grouped, LockBusyError } from '../../lib/lock/index.ts';
import { open, untilQueued } from '../support/locks.ts';
import { linkTo, mysql, sql, times, unique, until } from '../support/world.ts';

// What keeps the MySQL lock cheap when many instances wait at once.

const backend = open(mysql.url);

/** Separate instances with open connections, so that their next jobs arrive together. */
async function instances(count, url) {
  const served = [];
  const serve = (jobs) => jobs.map((job) => served.push(job) && job);
  const submits = times(count, () => grouped({ backend: open(url), waitMs: 60_000 }, serve));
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
