import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { health } from '../../lib/http/status.ts';
import { acquire } from '../../lib/lock/index.ts';
import { httpClient, KEYS, order } from '../../loadtest/client.ts';
import { open, untilQueued } from '../support/locks.ts';
import { line, shop } from '../support/stock.ts';
import { countBy, emptyDatabase, lab, linkTo, mysql, redis, times, until, urls } from '../support/world.ts';

const service = await lab.service(urls);
const locks = open(redis.url);

async function host(env, stock = { mask: 1e6 }) {
  const instance = await lab.serve({ ...urls, ...env });
  const { send, close } = httpClient(instance.port);
  lab.onClose(close);
  const { inventory, problems } = await shop([service], stock);
  const call = async (request) => {
    const response = await send({ ...request, query: { inventory } });
    return { ...response, body: JSON.parse(response.body) };
  };
  const buy = (sku = 'mask', key = undefined) => call(order([line(sku)], key));
  return { ...instance, inventory, problems, call, buy, log: () => readFileSync(instance.logFile, 'utf8') };
}

const problem = ({ statusCode, body }) => `${statusCode} ${body.code}`;

test('SIGTERM answers every request that was taken, then exits with 0', async () => {
  const { daemon, port, buy, inventory, problems, log } = await host();
  const key = await service.stock.lockKey(inventory);
  const gate = await acquire({ backend: locks, key });
  const waiting = times(50, () => buy());
  await untilQueued(locks, key, 1);
  daemon.signal('SIGTERM');
  await until(() => log().includes('draining'));
  await until(() =>
    fetch(`http://127.0.0.1:${port}/nowhere`)
      .then((response) => response.text())
      .then(
        () => false,
        () => true,
      ),
  );
  await gate.release();
  assert.deepEqual(countBy((await Promise.all(waiting)).map(({ statusCode }) => statusCode)), { 201: 50 });
  assert.equal(await daemon.exited, 0);
  assert.deepEqual(await problems(50), []);
});

test('concurrent requests share groups, and each leaves one log line and its metrics', async () => {
  const { buy, port, log } = await host();
  const responses = await Promise.all(times(200, () => buy()));
  const lines = log()
    .trim()
    .split('\n')
    .map((text) => JSON.parse(text))
    .filter(({ route }) => route === 'POST /deduct-stock');
  assert.deepEqual(
    lines.map(({ requestId }) => requestId).sort(),
    responses.map(({ headers }) => headers['x-request-id']).sort(),
  );
  assert.ok(
    lines.every(({ outcome, lockWaitMs }) => outcome === 'ok' && lockWaitMs >= 0) &&
      lines.some(({ groupSize }) => groupSize > 1),
  );

  const scrape = (key) =>
    fetch(`http://127.0.0.1:${port}/metrics`, { headers: { authorization: `Bearer ${key}` } });
  assert.equal((await scrape('wrong')).status, 401);
  const metrics = await (await scrape(KEYS.STOCKLOCK_CHECKOUT_KEY)).text();
  assert.match(
    metrics,
    /^stocklock_request_duration_seconds_count{route="POST \/deduct-stock",outcome="ok"} 200$/m,
  );
  assert.match(metrics, /^stocklock_group_size_count 200$/m);
});

test('while a key is being replaced, both the old and the new one work', async () => {
  const newKey = 'a-newer-key-0123456789abcdef';
  const { port } = await host({ STOCKLOCK_ADMIN_KEY: `${newKey}, ${KEYS.STOCKLOCK_ADMIN_KEY}` });
  const statusWith = async (key) =>
    (await fetch(`http://127.0.0.1:${port}/items`, { headers: { authorization: `Bearer ${key}` } })).status;
  assert.deepEqual(
    await Promise.all([newKey, KEYS.STOCKLOCK_ADMIN_KEY, newKey.slice(1), ''].map(statusWith)),
    [200, 200, 401, 401],
  );
});

test('a body that is too large in chunks, or not UTF-8, or a broken path, is a problem', async () => {
  const { port } = await host();
  const post = async (path, body) => {
    const headers = { authorization: `Bearer ${KEYS.STOCKLOCK_ADMIN_KEY}` };
    return (
      await (
        await fetch(`http://127.0.0.1:${port}${path}`, { method: 'POST', headers, body, duplex: 'half' })
      ).json()
    ).detail;
  };
  assert.match(
    await post('/deduct-stock', ReadableStream.from(times(10, () => Buffer.alloc(10_000)))),
    /at most 65536 bytes/,
  );
  assert.match(await post('/deduct-stock', Buffer.from('{"customer":"é"}', 'latin1')), /UTF-8/);
  assert.match(await post('/items/%E9/adjustments', '{}'), /^path/);
});

for (const [store, name] of [
  ['mysql', 'STOCKLOCK_MYSQL_URL'],
  ['redis', 'STOCKLOCK_REDIS_URL'],
]) {
  test(`a ${store} store that is silent or down gives 503, never sold out, and no password reaches the log`, async () => {
    const { link, url } = await linkTo(urls[name]);
    const { buy, call, log } = await host({ [name]: url, STOCKLOCK_STORE: store });
    for (const fail of [() => link.silence('all'), () => link.close()]) {
      link.cut();
      fail();
      const response = await buy();
      assert.deepEqual([problem(response), response.headers['retry-after']], ['503 unavailable', '1']);
    }
    const { statusCode, body } = await call({ route: health });
    assert.deepEqual([statusCode, body.databases[store]], [503, 'down']);
    for (const secret of [new URL(url).password, ...Object.values(KEYS)]) assert.ok(!log().includes(secret));
  });
}

test('health tells a schema that is behind from a database that is down', async () => {
  const env = { STOCKLOCK_MYSQL_URL: await emptyDatabase(), STOCKLOCK_STORE: 'mysql' };
  const { call, buy } = await host(env);
  assert.deepEqual((await call({ route: health })).body.databases, {
    mysql: 'schema-behind',
    redis: 'ok',
  });
  assert.equal(problem(await buy()), '503 unavailable');
  await lab.service(env);
  assert.equal((await call({ route: health })).body.status, 'ok');
});

test('a commit whose reply never comes is a 504, whose key then gets the order', async () => {
  const { link, url } = await linkTo(mysql.url);
  const { buy, problems } = await host({ STOCKLOCK_MYSQL_URL: url });
  await buy();
  // The first order's note must be too old to use.
  await sleep(300);
  const before = link.requests;
  link.delayMs = 300;
  const answer = buy();
  // The load and then the commit are on their way.
  await until(() => link.requests >= before + 2);
  link.silence('replies');
  const { body } = await answer;
  assert.equal(body.code, 'outcome-unknown');
  link.cut();
  const retry = await buy('mask', body.idempotencyKey);
  assert.deepEqual(
    [retry.statusCode, retry.headers['idempotent-replayed'], await problems(2)],
    [201, 'true', []],
  );
});

test("without the lock's Redis, sales go on under the MySQL lock, and return to Redis with it", async () => {
  const lockServer = await lab.redis();
  const { buy, call, log, problems } = await host({ STOCKLOCK_REDIS_URL: lockServer.url });
  await buy();
  await lockServer.daemon.stop('SIGKILL');
  assert.deepEqual(countBy((await Promise.all(times(50, () => buy()))).map(({ statusCode }) => statusCode)), {
    201: 50,
  });
  const { statusCode, body } = await call({ route: health });
  assert.deepEqual([statusCode, body.status, body.databases.redis], [200, 'degraded', 'down']);
  assert.match(log(), /selling under the MySQL lock/);
  assert.deepEqual(await problems(51), []);
  await lockServer.daemon.start();
  await until(async () => (await buy()) && log().includes('The Redis lock is back'));
});

test("past the queue's cap the answer is 503 at once, and /locks shows the holder and the queue", async () => {
  const { buy, call, inventory } = await host({ STOCKLOCK_MAX_QUEUE: '5' });
  const gate = await acquire({ backend: locks, key: await service.stock.lockKey(inventory) });
  const answers = [];
  const stampede = times(50, async () => answers.push(problem(await buy())));
  await until(() => answers.length >= 44);
  const [{ holder, queueLength }] = (await call({ route: { routeKey: 'GET /locks' } })).body.locks;
  assert.deepEqual([holder.pid, queueLength], [process.pid, 1]);
  await gate.release();
  await Promise.all(stampede);
  assert.deepEqual(countBy(answers), { '503 busy': 44, '201 undefined': 6 });
});
