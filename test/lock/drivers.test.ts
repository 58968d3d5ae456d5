import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { test } from 'node:test';
import { pathToFileURL } from 'node:url';
import * as newestIoredis from 'ioredis';
import newestMysql from 'mysql2/promise';
import { freePort } from '../../lib/local/servers.ts';
import { grouped, lock, locked, withLock } from '../../lib/lock/index.ts';
import { mysqlLocks } from '../../lib/lock/mysql/index.ts';
import { redisLocks } from '../../lib/lock/redis/index.ts';
import { lab, mysql, redis, redisClient, times, unique, until } from '../support/world.ts';

const VERSIONS = join(import.meta.dirname, '../versions');
execFileSync('npm', ['ci', '--loglevel=error', '--no-audit'], { cwd: VERSIONS });
const other = createRequire(join(VERSIONS, 'package.json'));
const importMiddy = (alias, file) => import(pathToFileURL(join(VERSIONS, 'node_modules', alias, file)).href);

function closing(backend, close) {
  lab.onClose(() => Promise.all([backend.close(), close()]));
  return backend;
}
const onRedis = (client) => closing(redisLocks(client), () => client.disconnect());
const onMysql = (pool) => closing(mysqlLocks(pool), () => pool.end());

async function assertExcludes(backends) {
  const key = unique();
  let count = 0;
  async function increment() {
    const before = count;
    await new Promise(setImmediate);
    count = before + 1;
  }
  await Promise.all(times(20, (n) => withLock({ backend: backends[n % 2], key }, increment)));
  assert.equal(count, 20);
  const doublers = backends.map((backend) =>
    grouped({ backend, name: 'double' }, (jobs) => jobs.map((n) => 2 * n)),
  );
  assert.deepEqual(
    await Promise.all(times(20, (n) => doublers[n % 2](key, n))),
    times(20, (n) => 2 * n),
  );
}

const cluster = await lab.redis({
  args: [
    '--cluster-enabled',
    'yes',
    '--cluster-port',
    String(await freePort()),
    '--cluster-announce-ip',
    '127.0.0.1',
  ],
});
const admin = new newestIoredis.Redis(cluster.url);
lab.onClose(() => admin.disconnect());
await admin.cluster('ADDSLOTSRANGE', 0, 16383);
await until(async () => (await admin.cluster('INFO')).includes('cluster_state:ok'));

for (const [age, { Redis, Cluster }] of Object.entries({ oldest: other('ioredis'), newest: newestIoredis })) {
  for (const enableAutoPipelining of [false, true]) {
    test(`the ${age} ioredis, with enableAutoPipelining ${enableAutoPipelining}`, async () => {
      await Promise.all([redisClient, admin].map((server) => server.script('FLUSH')));
      for (const connect of [
        () => new Redis(redis.url, { enableAutoPipelining }),
        () => new Cluster([cluster.url], { enableAutoPipelining }),
      ]) {
        const clients = times(2, connect);
        await Promise.all([clients[0].get('pending'), assertExcludes(clients.map(onRedis))]);
      }
    });
  }
}

for (const [age, driver] of Object.entries({ oldest: other('mysql2/promise'), newest: newestMysql })) {
  test(`the ${age} mysql2 makes the lock's connections itself`, async (t) => {
    const backends = times(2, () => onMysql(driver.createPool(mysql.url)));
    const connects = t.mock.method(Object.getPrototypeOf(driver.createPool(mysql.url).pool), 'getConnection');
    await backends[0].migrate();
    connects.mock.resetCalls();
    await assertExcludes(backends);
    assert.ok(connects.mock.callCount() > 0);
  });
}

for (const alias of ['middy-oldest', 'middy-newest']) {
  test(alias, async () => {
    const { default: middy } = await importMiddy(alias, 'index.js');
    const options = { backend: onRedis(new newestIoredis.Redis(redis.url)), key: unique(), waitMs: 0 };
    const work = async ({ fails }, context) => (fails ? assert.fail('from the handler') : context.lock.count);
    for (const handler of [
      middy().use(lock(options)).handler(work),
      middy().handler(locked(options, work)),
    ]) {
      await assert.rejects(handler({ fails: true }, {}), /from the handler/);
      for (const _ of [1, 2]) assert.equal(await handler({}, {}), 1);
    }
  });
}

test('ioredis-mock is refused at once', () => {
  const Mock = other('ioredis-mock');
  assert.throws(() => redisLocks(new Mock()), { name: 'TypeError', message: /ioredis/ });
});
