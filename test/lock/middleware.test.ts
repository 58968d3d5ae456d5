import assert from 'node:assert/strict';
import { once } from 'node:events';
import { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { describe, test } from 'node:test';
import middy from '@middy/core';
import cors from '@middy/http-cors';
import httpErrorHandler from '@middy/http-error-handler';
import * as stocklock from '../../lib/lock/index.ts';
import { open, SERVERS, untilQueued } from '../support/locks.ts';
import { times, unique, until } from '../support/world.ts';

const { acquire, grouped, lock, locked, tryAcquire, withLock } = stocklock;

function invocation(timeoutMs) {
  const deadline = Date.now() + timeoutMs;
  return { getRemainingTimeInMillis: () => deadline - Date.now() };
}

for (const [name, { url }] of Object.entries(SERVERS)) {
  describe(name, () => {
    const backend = open(url);
    const isHeld = async (key) => Boolean((await backend.list([key]))[0]?.holder);

    test('the lock is held around the handler, and released on a return and on a throw', async () => {
      const key = unique();
      const handler = middy()
        .use(lock({ backend, key: (event) => event.key, remark: (event) => event.remark }))
        .handler(async (event, context) => {
          const [{ holder }] = await backend.list([key]);
          if (event.fails) throw new Error('from the handler');
          return [holder.remark, holder.fence === context.lock.fence];
        });
      assert.deepEqual(await handler({ key, remark: 'hello' }, {}), ['hello', true]);
      await assert.rejects(handler({ key, fails: true }, {}), /from the handler/);
      assert.equal(await isHeld(key), false);
    });

    test('the handler may enter again through its context, but a request that shares the context may not', async () => {
      const key = unique();
      const shared = {};
      const handler = middy()
        .use(lock({ backend, key, waitMs: 0 }))
        .handler(async (_, context) => {
          await assert.rejects(handler({}, shared), stocklock.LockBusyError);
          return withLock({ backend, key, context }, ({ count }) => count);
        });
      assert.equal(await handler({}, shared), 2);
    });

    test('a request served by another holder passes through the same outer middleware', async () => {
      const key = unique();
      const servers = [];
      const instance = (index) =>
        middy()
          .use([cors({ origin: 'https://shop.example' }), httpErrorHandler({ logger: false })])
          .after((request) => {
            request.response = { statusCode: 200, body: JSON.stringify(request.response) };
          })
          .handler(
            locked(
              { backend: open(url), key, group: { name: 'shared', job: (event) => event.n } },
              (jobs) => {
                servers.push(index);
                return jobs.map((n) =>
                  n === 2 ? Object.assign(new Error('no twos'), { statusCode: 400 }) : { n },
                );
              },
            ),
          );
      const gate = await acquire({ backend, key });
      const responses = [];
      for (const n of [0, 1, 2]) {
        responses.push(
          instance(n)({ n, version: '2.0', headers: {}, requestContext: { http: { method: 'POST' } } }, {}),
        );
        await untilQueued(backend, key, n + 1);
      }
      await gate.release();
      assert.deepEqual(
        (await Promise.all(responses)).map(({ statusCode, body, headers }) => [
          statusCode,
          body,
          headers['Access-Control-Allow-Origin'],
        ]),
        [
          [200, '{"n":0}', 'https://shop.example'],
          [200, '{"n":1}', 'https://shop.example'],
          [400, 'no twos', 'https://shop.example'],
        ],
      );
      assert.equal(servers.length, 1);
    });

    test('an outer hook that ends its chain early cannot skip the release of the inner chain', async () => {
      const key = unique();
      const handler = middy()
        .after(() => 'cut short')
        .handler(
          locked({ backend, key }, () => withLock({ backend, key }, ({ count }) => assert.equal(count, 2))),
        );
      assert.equal(await handler({}, {}), 'cut short');
      assert.equal(await isHeld(key), false);
    });

    test("used flat and out of order, the lock stops renewing at the invocation's deadline", async () => {
      const key = unique();
      const handler = middy()
        .use(lock({ backend, key, leaseMs: 600 }))
        .before(() => 'cached');
      assert.equal(await handler({}, invocation(1500)), 'cached');
      assert.equal(await isHeld(key), true);
      await withLock({ backend: open(url), key }, () => {});
    });

    const EARLY = { timeoutEarlyInMillis: 1000 };
    const RESPONDING = { ...EARLY, timeoutEarlyResponse: () => 'timed out' };
    const chains = {
      'flat, throwing': (key, work) => middy(EARLY).use(lock({ backend, key })).handler(work),
      'flat, responding': (key, work) =>
        middy(RESPONDING)
          .use(lock({ backend, key, ...EARLY }))
          .handler(work),
      inner: (key, work) => middy(RESPONDING).handler(locked({ backend, key }, work)),
    };
    for (const [form, chain] of Object.entries(chains)) {
      test(`middy's early timeout does not hand on the lock of a running handler (${form})`, async () => {
        const key = unique();
        let signal = null;
        const handler = chain(key, (_, context) => {
          signal = context.lock.signal;
          return once(signal, 'abort');
        });
        await handler({}, invocation(1400)).catch(({ name }) => assert.equal(name, 'TimeoutError'));
        assert.equal(await tryAcquire({ backend: open(url), key }), undefined);
        await withLock({ backend: open(url), key }, () => assert.ok(signal.aborted));
      });
    }

    test("the wait ends before the invocation does, although middy's timer does not cover it", async () => {
      const key = unique();
      await using _held = await acquire({ backend, key });
      const handler = middy().use([
        httpErrorHandler({ logger: false }),
        lock({ backend, key, waitMs: 600_000 }),
      ]);
      const context = invocation(2000);
      const { statusCode, headers } = await handler({}, context);
      assert.deepEqual([statusCode, headers['Retry-After']], [503, '1']);
      assert.ok(context.getRemainingTimeInMillis() > 0);
    });

    const FORMS = {
      lock: (options, work) => middy().use(lock(options)).handler(work),
      locked: (options, work) => middy().handler(locked(options, work)),
    };
    for (const [form, chain] of Object.entries(FORMS)) {
      test(`a response that is a stream keeps the lock until it ends or breaks (${form})`, async () => {
        const key = unique();
        const handler = chain({ backend, key }, (respond) => respond(Readable.from(['a', 'b'])));
        for (const [respond, finish] of [
          [(stream) => stream, text],
          [(body) => ({ body }), ({ body }) => body.destroy()],
          [(stream) => ({ body: Readable.toWeb(stream) }), ({ body }) => text(body)],
        ]) {
          const response = await handler(respond, {});
          assert.equal(await isHeld(key), true);
          await finish(response);
          await until(async () => !(await isHeld(key)));
        }
      });

      test(`permits, mode and minHoldMs may depend on the request (${form})`, async () => {
        const perEvent = ['key', 'permits', 'mode', 'minHoldMs'].map((option) => [
          option,
          (event) => event[option],
        ]);
        const handler = chain({ backend, waitMs: 0, ...Object.fromEntries(perEvent) }, () => 'ran');
        const attempt = (event) => handler(event, {}).catch((error) => error.name);
        const [pool, book] = times(2, () => unique());
        assert.deepEqual(
          [
            await attempt({ key: pool, permits: 2, minHoldMs: 60_000 }),
            await attempt({ key: pool, permits: 2, minHoldMs: 60_000 }),
            await attempt({ key: pool, permits: 2 }),
            await attempt({ key: book, mode: 'shared', minHoldMs: 60_000 }),
            await attempt({ key: book, mode: 'shared' }),
            await attempt({ key: book, mode: 'exclusive' }),
          ],
          ['ran', 'ran', 'LockBusyError', 'ran', 'ran', 'LockBusyError'],
        );
      });
    }

    test('`await using` releases at the end of the block', async () => {
      const key = unique();
      {
        await using _lease = await acquire({ backend, key });
        await until(() => isHeld(key));
      }
      assert.equal(await isHeld(key), false);
    });
  });
}

test('each error becomes a status that tells nothing of its key or cause', async () => {
  const kinds = [
    stocklock.LockBusyError,
    stocklock.LockBackendError,
    stocklock.LockLostError,
    stocklock.LockOutcomeUnknownError,
  ];
  const responses = await Promise.all(
    times(4, (index) =>
      middy(() => Promise.reject(new kinds[index]('secret', new Error('secret')))).use(
        httpErrorHandler({ logger: false }),
      )({}, {}),
    ),
  );
  assert.deepEqual(
    responses.map(({ statusCode }) => statusCode),
    [503, 503, 409, 504],
  );
  assert.doesNotMatch(JSON.stringify(responses), /secret/);
});

test('an unknown option, a bad value or a bad key is an error that names it', async () => {
  const backend = open(SERVERS.redis.url);
  assert.throws(() => lock(), /Lock option/);
  assert.throws(() => lock({ backend, key: 'a', ttl: 5 }), /"ttl": there is no such option/);
  assert.throws(() => lock({ backend, key: 'a', group: { job: String } }), /"group"/);
  assert.throws(
    () => locked({ backend, key: 'a', group: { job: String, idempotnet: true } }, String),
    /"group.idempotnet"/,
  );
  assert.throws(() => grouped({ backend, leaseMs: -1 }, String), /"leaseMs"/);
  await assert.rejects(acquire({ key: 'a' }), /"backend"/);
  await assert.rejects(tryAcquire({ backend, key: 'a', context: () => ({}) }), /"context"/);
  const group = { job: String, urgent: (event) => event.urgent };
  await assert.rejects(locked({ backend, key: 'a', group }, (jobs) => jobs)({ urgent: 'yes' }), /"urgent"/);
  for (const key of ['', [], 'x'.repeat(1025), '\ud800'])
    await assert.rejects(acquire({ backend, key }), TypeError);
  await assert.rejects(middy().use(lock({ backend, key: (event) => event.missing }))({}, {}), TypeError);
});
