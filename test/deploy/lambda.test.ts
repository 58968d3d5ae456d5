import assert from 'node:assert/strict';
import { test } from 'node:test';
import { createClient } from '../../lib/http/client.ts';
import { methodOf, pathOf } from '../../lib/http/paths.ts';
import { allRoutes } from '../../lib/http/routes.ts';
import { discrepancies } from '../../loadtest/books.ts';
import { KEYS } from '../../loadtest/client.ts';
import { httpApi, Lambda } from '../support/lambda.ts';
import { open } from '../support/locks.ts';
import { packaged, resourcesOf } from '../support/package.ts';
import { line } from '../support/stock.ts';
import { emptyDatabase, lab, linkTo, redis, times, unique, until, urls } from '../support/world.ts';

const { template, artifacts } = await packaged();
const direct = { ...urls, STOCKLOCK_MYSQL_URL: await emptyDatabase() };
const key = KEYS.STOCKLOCK_ADMIN_KEY;

async function stage(env = { ...direct, ...KEYS }, timeoutMs = 25_000) {
  const functions = Object.entries(artifacts).map(([name, { entry }]) => [
    name,
    { entry, env, timeoutMs, limit: 3 },
  ]);
  const lambda = new Lambda(Object.fromEntries(functions));
  const url = await httpApi(template, (name, event) =>
    lambda.invoke(name.replace('stocklock-prod-', ''), event),
  );
  const send = (method, path, body) =>
    fetch(url + path, {
      method,
      headers: { authorization: `Bearer ${key}` },
      body: body && JSON.stringify(body),
    });
  return { lambda, send, client: (inventory) => createClient({ url, key, inventory, deadlineMs: 100_000 }) };
}

const { lambda, send, client } = await stage();

test('a function refuses to start without keys, or with unresolved references', async () => {
  const failureWith = async (env) => (await (await stage(env)).lambda.invoke('deduct-stock', {})).error;
  assert.match(await failureWith(urls), /STOCKLOCK_ADMIN_KEY: is required/);
  const [reference] = resourcesOf(template, 'Lambda::Function')[0].Environment.Variables.STOCKLOCK_ADMIN_KEY[
    'Fn::Join'
  ][1];
  assert.match(
    await failureWith({ ...urls, STOCKLOCK_ADMIN_KEY: reference }),
    /STOCKLOCK_ADMIN_KEY: is a secret reference/,
  );
});

test('each artifact, unzipped elsewhere, handles its real events', async () => {
  assert.deepEqual((await lambda.invoke('migrate', {})).result, { applied: 4 });
  assert.match(await (await send('GET', '/console')).text(), /^<!doctype html>/);
  for (const route of allRoutes) {
    const response = await send(methodOf(route), pathOf(route).replace(/{\w+}/, 'x'));
    assert.ok(response.status < 500 && (await response.json()).code !== 'unknown-route', route.routeKey);
  }

  const stock = client('main');
  await stock.setItem('mask', { available: 5 });
  const { id } = await stock.deduct({ lines: [line('mask')] });
  assert.equal((await stock.getOrder(id)).lines[0].remaining, 4);
  const seller = [...lambda.instances].find(({ name }) => name === 'deduct-stock');
  const record = JSON.parse(await until(() => seller.log));
  const [{ Dimensions, Metrics }] = record._aws.CloudWatchMetrics;
  assert.deepEqual(Dimensions[0].map((name) => record[name]).sort(), ['ok', 'stocklock']);
  assert.deepEqual(
    Metrics.map(({ Name }) => `${Name} ${typeof record[Name]}`),
    ['durationMs number', 'lockWaitMs number', 'groupSize number'],
  );
});

test('the reaper function removes an expired lock and releases an expired hold', async () => {
  const { expiresAt } = await client('main').hold({ lines: [line('mask')], ttlSeconds: 1 });
  await open(redis.url)
    .request({ key: 'dead', permits: 1, abandonAfterMs: 1, maxQueue: 0, holder: { host: 'gone', pid: 0 } })
    .enter(1);
  await until(() => Date.now() > Date.parse(expiresAt));
  const { result } = await lambda.invoke('reap', {
    'detail-type': 'Scheduled Event',
    source: 'aws.events',
    detail: {},
  });
  assert.deepEqual(result, { locks: 1, waiters: 0, holds: 1, receipts: 0, done: true, errors: [] });
});

test('a write whose path the gateway may have cut at a question mark reaches no other item', async () => {
  const stock = client('main');
  for (const sku of ['cap', 'cap?blue']) await stock.setItem(sku, { available: 5 });
  for (const [method, body] of [
    ['PATCH', { paused: true }],
    ['PUT', { available: 0, expectedVersion: 1 }],
    ['DELETE'],
  ]) {
    assert.match(
      (await (await send(method, '/items/cap%3Fblue', body)).json()).detail ?? '',
      /\/items\/-\?sku=/,
    );
  }
  assert.equal((await stock.getItem('cap')).version, 1);
  assert.equal((await stock.configureItem('cap', { paused: true })).sku, 'cap');
  assert.equal((await send('PATCH', '/items/mask', { paused: false })).status, 200);
  lambda.close();
});

for (const strategy of ['redis-lock', 'mysql-lock']) {
  test(`no frozen instance keeps the lock, and a sale with faults is exact (${strategy})`, async (t) => {
    const env = { ...direct, ...KEYS, STOCKLOCK_STRATEGY: strategy };
    const service = await lab.service(env);
    const [toMysql, toRedis] = [await linkTo(direct.STOCKLOCK_MYSQL_URL), await linkTo(redis.url)];
    const host = await stage(
      { ...env, STOCKLOCK_MYSQL_URL: toMysql.url, STOCKLOCK_REDIS_URL: toRedis.url },
      3000,
    );
    t.after(() => host.lambda.close());
    const inventory = unique();
    const stock = host.client(inventory);
    await stock.setItem('mask', { available: 300 });
    let sold = 0;
    async function buy(index) {
      const lines = [line('mask')];
      await (index % 2 ? stock.deduct({ lines }) : stock.hold({ lines }).then(({ id }) => stock.confirm(id)));
      sold++;
    }

    const lockKey = await service.stock.lockKey(inventory);
    const isFree = async () => !(await service.lockBackends[0].list([lockKey]))[0]?.holder;
    for (const buyers of [6, 1, 2, 6, 1, 6, 3, 1]) {
      await Promise.all(times(buyers, buy));
      // Sooner than a lease that had been left behind would expire.
      await until(isFree, 1000);
    }

    const busyOne = () => until(() => [...host.lambda.instances].find(({ request }) => request));
    const faults = [
      async () => (await busyOne()).child.kill('SIGKILL'),
      () => toMysql.link.cut(),
      async () => {
        while (host.lambda.timeouts === 0) {
          const { child, request } = await busyOne();
          child.kill('SIGSTOP');
          await request;
        }
      },
      () => toRedis.link.cut(),
      async () => (await busyOne()).child.kill('SIGKILL'),
    ];
    let isCalm = false;
    const refusals = times(6, async (index) => {
      while (true) {
        const code = await buy(index).catch((error) => error.code);
        if (code && (isCalm || code !== 'insufficient-stock')) return code;
      }
    });
    for (const fault of faults) {
      const soldBefore = sold;
      await until(() => sold > soldBefore + 20 || sold === 300);
      await fault();
    }
    isCalm = true;

    assert.deepEqual(await Promise.all(refusals), Array(6).fill('insufficient-stock'));
    assert.deepEqual([sold, await discrepancies(service, [inventory], 300)], [300, []]);
    await until(isFree);
  });
}
