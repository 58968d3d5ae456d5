import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import {
  acquire,
  type Lease,
  type LockBackend,
  LockBusyError,
  LockLostError,
  resume,
  tryAcquire,
  withLock,
} from '../lock/index.ts';
import {
  type Check,
  deadRequest,
  lineUp,
  PATIENCE_MS,
  SHORT_LEASE_MS,
  untilQueued,
  untilStatus,
} from './support.ts';

export const leaseChecks: Record<string, Check> = {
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

  async 're-entries that start side by side take turns'(open, key) {
    const options = { backend: open(), key };
    let count = 0;
    async function increment(): Promise<void> {
      const before = count;
      await sleep(2);
      count = before + 1;
    }
    async function incrementUnder(within: Lease): Promise<void> {
      const lease = await acquire({ ...options, within });
      await increment().finally(() => lease.release());
    }
    await withLock(options, () => Promise.all([1, 2, 3].map(() => withLock(options, increment))));
    const outer = await acquire(options);
    await Promise.all([outer, outer, outer].map(incrementUnder));
    assert.equal(count, 6);

    const nested = [
      await acquire({ ...options, within: outer }),
      await acquire({ ...options, within: outer }),
    ];
    assert.equal(outer.count, 3);
    for (const lease of [outer, ...nested]) await lease.release();
    assert.deepEqual(await options.backend.list([key]), []);
  },

  async 'a minimum hold outlasts both the release and a shorter lease'(open, key) {
    const startedAtMs = Date.now();
    await withLock({ backend: open(), key, minHoldMs: 1200, leaseMs: 600 }, () => sleep(250));
    assert.equal(await tryAcquire({ backend: open(), key }), undefined);
    await withLock({ backend: open(), key }, () => assert.ok(Date.now() - startedAtMs >= 1190));
  },

  async 'a lock that is handed over stays taken, and is resumed once'(open, key) {
    const [backend, keys] = [open(), [key, `${key} too`]];
    const first = await acquire({ backend, key: keys, leaseMs: 600 });
    const token = await first.handOver({ forMs: PATIENCE_MS });
    await first.release();
    await assert.rejects(acquire({ backend, key, waitMs: 800 }), LockBusyError);
    const second = await resume({ backend: open(), token, remark: 'second' });
    await assert.rejects(resume({ backend, token }), LockLostError);
    const { fence, remark } = (await backend.list([key]))[0]?.holder ?? {};
    assert.deepEqual([second.fence, fence, remark], [first.fence, first.fenceOf(key), 'second']);
    const waiter = withLock({ backend, key: keys }, () => {});
    await second.release();
    await waiter;
  },

  async 'a hand-over that nobody resumes expires'(open, key) {
    const token = await (await acquire({ backend: open(), key })).handOver({ forMs: SHORT_LEASE_MS });
    await withLock({ backend: open(), key }, () =>
      assert.rejects(resume({ backend: open(), token }), LockLostError),
    );
  },

  async "a forced release lets the first waiter in, and aborts the holder's signal"(open, key) {
    const backend = open();
    const stuck = await acquire({ backend, key, leaseMs: 900 });
    const aborted = new Promise((resolve) => stuck.signal.addEventListener('abort', resolve));
    const waiter = acquire({ backend: open(), key });
    await untilQueued(backend, key, 1);
    assert.deepEqual(
      [await open().forceRelease(key), await backend.forceRelease(`${key} too`)],
      [true, false],
    );
    const [next] = await Promise.all([waiter, aborted]);
    await assert.rejects(stuck.release(), LockLostError);
    assert.ok(next.fence > stuck.fence);
    await next.release();
  },
};
