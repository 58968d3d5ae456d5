import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { acquire, tryAcquire, withLock } from './acquire.ts';
import type { LockBackend, LockRequest, LockStatus } from './backend.ts';
import { LockBusyError, LockLostError } from './errors.ts';
import { grouped } from './group.ts';
import { DEFERRED } from './results.ts';

/** Each call returns a backend on the same server, as another process would have. The caller closes them. */
type Open = () => LockBackend;
type Check = (open: Open, key: string) => Promise<void>;

const SHORT_LEASE_MS = 200;
const PATIENCE_MS = 20_000;

/** Registers the tests that every backend must pass, with the `test` function of any runner. */
export function lockConformance(
  test: (name: string, body: () => Promise<void>) => unknown,
  open: Open,
): void {
  for (const [name, check] of Object.entries(CHECKS)) test(name, () => check(open, randomUUID()));
}

async function untilStatus(
  backend: LockBackend,
  key: string,
  isReached: (status?: LockStatus) => boolean,
): Promise<void> {
  const giveUpAtMs = Date.now() + PATIENCE_MS;
  while (!isReached((await backend.list([key]))[0])) {
    assert.ok(Date.now() < giveUpAtMs, 'the lock never reached the expected state');
    await sleep(5);
  }
}

const untilQueued = (backend: LockBackend, key: string, length: number): Promise<void> =>
  untilStatus(backend, key, (status) => status?.queueLength === length);

/** A request with nobody behind it, like that of a process that died right after joining. */
async function deadRequest(backend: LockBackend, key: string): Promise<LockRequest> {
  const holder = { host: 'gone', pid: 0 };
  const request = backend.request({ key, holder, permits: 1, keepMs: SHORT_LEASE_MS, maxQueue: 10 });
  await request.enter(SHORT_LEASE_MS);
  return request;
}

/** Queues `start(0)`, `start(1)`, ... behind a holder, one after the other, and then lets them go. */
async function lineUp<Result>(
  open: Open,
  key: string,
  count: number,
  start: (index: number) => Promise<Result>,
): Promise<Result[]> {
  const backend = open();
  const lease = await acquire({ backend, key });
  const running: Promise<Result>[] = [];
  for (let index = 0; index < count; index++) {
    running.push(start(index));
    await untilQueued(backend, key, index + 1);
  }
  await lease.release();
  return Promise.all(running);
}

const CHECKS: Record<string, Check> = {
  async 'one holder at a time, each with a higher fence'(open, key) {
    const backends = [open(), open(), open()];
    const fences: number[] = [];
    let inside = 0;
    const enter = (backend: LockBackend): Promise<void> =>
      withLock({ backend, key, waitMs: PATIENCE_MS }, async ({ fence }) => {
        assert.equal(++inside, 1);
        fences.push(fence);
        await sleep(1);
        inside--;
      });
    await Promise.all(Array.from({ length: 15 }, () => backends.map(enter)).flat());
    assert.equal(new Set(fences).size, 45);
    assert.deepEqual(
      fences,
      fences.toSorted((a, b) => a - b),
    );
  },

  async 'waiters get the lock in the order that they arrived'(open, key) {
    const backends = [open(), open()];
    const order: number[] = [];
    await lineUp(open, key, 6, (index) =>
      withLock({ backend: backends[index % 3 === 0 ? 0 : 1] as LockBackend, key }, () => order.push(index)),
    );
    assert.deepEqual(order, [0, 1, 2, 3, 4, 5]);
  },

  async 'a try, a short wait and a full queue are all busy, and leave no trace'(open, key) {
    const backend = open();
    const lease = await acquire({ backend, key });
    assert.equal(await tryAcquire({ backend: open(), key }), undefined);
    await assert.rejects(acquire({ backend: open(), key, waitMs: 50 }), LockBusyError);
    const waiter = withLock({ backend: open(), key, waitMs: PATIENCE_MS }, () => {});
    await untilQueued(backend, key, 1);
    await assert.rejects(
      acquire({ backend: open(), key, maxQueue: 1, waitMs: 10 * PATIENCE_MS }),
      LockBusyError,
    );
    await lease.release();
    await waiter;
    assert.deepEqual(await backend.list([key]), []);
  },

  async "the caller's signal ends a wait with its reason"(open, key) {
    const backend = open();
    const lease = await acquire({ backend, key });
    const caller = new AbortController();
    const waiter = acquire({ backend: open(), key, signal: caller.signal });
    await untilQueued(backend, key, 1);
    caller.abort(new Error('changed my mind'));
    await assert.rejects(waiter, /changed my mind/);
    assert.equal((await backend.list([key]))[0]?.queueLength, 0);
    await lease.release();
  },

  async 'renewal keeps the lock past its lease, and a waiter that waited that long gets a fresh one'(
    open,
    key,
  ) {
    const backend = open();
    const lease = await acquire({ backend, key, leaseMs: 900 });
    const waiter = acquire({ backend: open(), key, leaseMs: 900 });
    await assert.rejects(acquire({ backend: open(), key, waitMs: 2000 }), LockBusyError);
    await lease.release();
    const next = await waiter;
    await assert.rejects(acquire({ backend, key, waitMs: 500 }), LockBusyError);
    await next.release();
  },

  async 'the maximum hold ends the lease and aborts its signal'(open, key) {
    const lease = await acquire({ backend: open(), key, maxHoldMs: SHORT_LEASE_MS });
    const { signal } = lease;
    await withLock({ backend: open(), key }, () =>
      assert.ok(signal.reason instanceof LockLostError || signal.aborted),
    );
    await assert.rejects(lease.release(), LockLostError);
  },

  async "a wait and a lease both end inside the invocation's time"(open, key) {
    const context = { getRemainingTimeInMillis: (): number => 600 };
    const lease = await acquire({ backend: open(), key, leaseMs: 60_000, context });
    const hurried = { getRemainingTimeInMillis: (): number => 200 };
    await assert.rejects(acquire({ backend: open(), key, waitMs: 60_000, context: hurried }), {
      statusCode: 503,
    });
    await withLock({ backend: open(), key }, () => assert.ok(lease.signal.aborted));
    await assert.rejects(lease.release(), LockLostError);
  },

  async 'an expired lease is taken over, and its old owner can neither renew nor free it'(open, key) {
    const backend = open();
    const dead = await deadRequest(open(), key);
    const lease = await acquire({ backend, key });
    assert.equal(await dead.renew(10_000), false);
    assert.equal((await dead.leave()).state, 'missing');
    dead.close();
    assert.equal((await backend.list([key]))[0]?.holder?.fence, lease.fence);
    await lease.release();
  },

  async 'the holder may enter again, and another caller in the same process may not'(open, key) {
    const backend = open();
    const outer = await acquire({ backend, key });
    await withLock({ backend, key, within: outer }, async (inner) => {
      assert.deepEqual([inner.count, inner.fence], [2, outer.fence]);
      await withLock({ backend, key }, (innermost) => assert.equal(innermost.count, 3));
    });
    assert.equal(outer.count, 1);
    assert.equal(await tryAcquire({ backend, key }), undefined);
    await outer.release();
  },

  async 'several keys in opposite orders do not deadlock, and a failed attempt keeps none'(open, key) {
    const [a, b] = [`${key}-a`, `${key}-b`];
    const [left, right] = [open(), open()];
    const both = (backend: LockBackend, keys: string[]): Promise<unknown> =>
      withLock({ backend, key: keys, waitMs: PATIENCE_MS }, (lease) =>
        assert.ok(lease.fenceOf(a) <= lease.fence),
      );
    await Promise.all(Array.from({ length: 10 }, () => [both(left, [a, b]), both(right, [b, a])]).flat());
    const onB = await acquire({ backend: left, key: b });
    assert.equal(await tryAcquire({ backend: right, key: [a, b] }), undefined);
    assert.deepEqual(await left.list([a]), []);
    await onB.release();
  },

  async 'names that differ at all are different locks'(open, key) {
    const backend = open();
    const long = 'x'.repeat(300);
    const endings = [
      'a',
      'A',
      'á',
      'a ',
      `${long}1`,
      `${long}2`,
      "'\\",
      '{a}',
      '*',
      '😀',
      '😁',
      '\0',
      '}:queue',
    ];
    const keys = endings.map((ending) => key + ending);
    const leases = await Promise.all(keys.map((name) => tryAcquire({ backend, key: name })));
    const listed = (await backend.list()).map((status) => status.key).filter((name) => name.startsWith(key));
    assert.deepEqual(listed.sort(), keys.sort());
    await Promise.all(leases.map((lease) => lease?.release()));
  },

  async 'the list names the holder'(open, key) {
    const backend = open();
    const context = { functionName: 'checkout', awsRequestId: 'request-1' };
    await withLock({ backend, key, context, remark: 'it\'s "mine" 😀' }, async ({ fence }) => {
      const { host, expiresAt = '', ...rest } = (await open().list([key]))[0]?.holder ?? {};
      assert.deepEqual(rest, {
        pid: process.pid,
        functionName: 'checkout',
        requestId: 'request-1',
        remark: 'it\'s "mine" 😀',
        fence,
      });
      assert.ok(host && Date.parse(expiresAt) > 0);
    });
  },

  async 'reaping removes what is dead, keeps what is live, and the fence goes on growing'(open, key) {
    const backend = open();
    const live = await acquire({ backend, key });
    const dead = [await deadRequest(open(), key), await deadRequest(open(), `${key}-dead`)];
    const deadFence = (await backend.list([`${key}-dead`]))[0]?.holder?.fence ?? 0;
    await untilStatus(backend, `${key}-dead`, (status) => !status);
    await untilQueued(backend, key, 0);
    const { locks, waiters } = await backend.reap();
    assert.ok(locks >= 1 && waiters >= 1);
    await withLock({ backend, key: `${key}-dead` }, ({ fence }) => assert.ok(fence > deadFence));
    await live.release();
    for (const request of dead) request.close();
  },

  async 'one holder serves all waiting jobs in arrival order, and each caller gets its own result'(
    open,
    key,
  ) {
    const groups: string[][] = [];
    const serve = (jobs: string[]): string[] => {
      groups.push(jobs);
      return jobs.map((job) => `${job}!`);
    };
    const jobs = ['a', "b'\\", '😀 "c"', 'd'];
    const results = await lineUp(open, key, jobs.length, (index) =>
      grouped({ backend: open(), name: 'shared' }, serve)(key, jobs[index] as string),
    );
    assert.deepEqual(groups, [jobs]);
    assert.deepEqual(
      results,
      jobs.map((job) => `${job}!`),
    );
  },

  async 'a job that fails leaves the rest of its group alone'(open, key) {
    const serve = (jobs: number[]): Promise<number>[] =>
      jobs.map(async (job) => {
        if (job === 1) throw Object.assign(new RangeError('bad job'), { statusCode: 422 });
        return job * 10;
      });
    const results = await lineUp(open, key, 3, (index) =>
      grouped({ backend: open(), name: 'shared' }, serve)(key, index).catch(
        ({ name, message, statusCode }) => [name, message, statusCode],
      ),
    );
    assert.deepEqual(results, [0, ['RangeError', 'bad job', 422], 20]);
  },

  async 'a holder leaves alone the jobs of another name'(open, key) {
    const groups: number[][] = [];
    const serve = (jobs: number[]): number[] => {
      groups.push(jobs);
      return jobs;
    };
    await lineUp(open, key, 4, (index) =>
      grouped({ backend: open(), name: `release ${index % 2}` }, serve)(key, index),
    );
    assert.deepEqual(groups, [
      [0, 2],
      [1, 3],
    ]);
  },

  async 'a job without a group name never leaves its own handler'(open, key) {
    const handlers = ['charge', 'refund'].map((verb) =>
      grouped({ backend: open() }, (jobs: number[]) => jobs.map(() => verb)),
    );
    const results = await lineUp(open, key, 2, async (index) => handlers[index]?.(key, index));
    assert.deepEqual(results, ['charge', 'refund']);
  },

  async 'an urgent job goes first, and a full queue does not refuse it'(open, key) {
    const served: number[] = [];
    const serve = (jobs: number[]): number[] => jobs.map((job) => served.push(job));
    await lineUp(open, key, 4, (index) =>
      grouped({ backend: open(), name: 'shared', maxQueue: 2 }, serve)(key, index, { urgent: index >= 2 }),
    );
    assert.deepEqual(served, [2, 3, 0, 1]);
  },

  async 'a deferred job is served in a later group, once'(open, key) {
    const served: number[] = [];
    const serveOne = (jobs: number[]): (number | typeof DEFERRED)[] =>
      jobs.map((job, index) => (index === 0 && served.push(job) ? job : DEFERRED));
    const results = await lineUp(open, key, 4, (index) =>
      grouped({ backend: open(), name: 'shared' }, serveOne)(key, index),
    );
    assert.deepEqual([results, served.length], [[0, 1, 2, 3], 4]);
  },

  async 'a job that gave up is never run'(open, key) {
    const backend = open();
    const seen: string[] = [];
    const serve = (jobs: string[]): number[] => jobs.map((job) => seen.push(job));
    const lease = await acquire({ backend, key });
    await assert.rejects(
      grouped({ backend: open(), name: 'shared', waitMs: 50 }, serve)(key, 'impatient'),
      LockBusyError,
    );
    await lease.release();
    await grouped({ backend, name: 'shared' }, serve)(key, 'patient');
    assert.deepEqual(seen, ['patient']);
  },

  async 'more jobs than fit in one group are all served once'(open, key) {
    const sizes: number[] = [];
    const serve = (jobs: string[]): string[] => {
      sizes.push(jobs.length);
      return jobs.map((job) => job.slice(0, 1));
    };
    const results = await lineUp(open, key, 6, (index) =>
      grouped({ backend: open(), name: 'shared' }, serve)(key, String(index).repeat(150_000)),
    );
    assert.deepEqual(results, ['0', '1', '2', '3', '4', '5']);
    assert.deepEqual(sizes, [3, 3]);
  },
};
