import assert from 'node:assert/strict';
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { describe, test } from 'node:test';
import { createConnection } from 'mysql2/promise';
import { startMysql } from '../../lib/local/servers.ts';
import { stockSchema } from '../../lib/stock/stores/mysql/schema.ts';
import { cli, host, lines, verdict } from '../support/http.ts';
import { blockOf } from '../support/manual.ts';
import {
  countBy,
  emptyDatabase,
  lab,
  linkTo,
  mysql,
  redis,
  redisClient,
  sql,
  times,
  until,
} from '../support/world.ts';

// What buyers and the health check are told while a database is in trouble.

async function session(t, url = mysql.url) {
  const connection = await createConnection(url);
  t.after(() => connection.destroy());
  return connection;
}

/** A sale changes nothing and health fails, and both name the cause. */
async function assertDown({ send }, { buy }, store, condition, cause) {
  const [sale, health] = await Promise.all([buy('a'), send('GET /health')]);
  assert.deepEqual(
    [verdict(sale), health.status, health.body.databases[store]],
    ['503 unavailable', 503, condition],
    JSON.stringify([sale.body, health.body]),
  );
  for (const { body } of [sale, health]) assert.match(body.detail, cause);
}

async function assertBack({ send }, { buy, counts }) {
  await until(async () => (await send('GET /health')).body.status === 'ok');
  assert.deepEqual([verdict(await buy('a')), await counts('a')], ['201', '4/0/1']);
}

for (const strategy of ['redis-lock', 'mysql-lock', 'pessimistic']) {
  describe(strategy, () => {
    async function ownDatabase() {
      const url = await emptyDatabase();
      const instance = await host({ STOCKLOCK_MYSQL_URL: url, STOCKLOCK_STRATEGY: strategy });
      return [instance, await instance.shop({ a: 5, b: 50 }), url];
    }

    test("a restore without procedures or the lock's tables is named, and migrate mends it", async (t) => {
      const [instance, shop, url] = await ownDatabase();
      const admin = await session(t, url);
      const [routines] = await admin.query(
        'SELECT routine_name AS name FROM information_schema.routines WHERE routine_schema = DATABASE()',
      );
      for (const { name } of routines) await admin.query(`DROP PROCEDURE ${name}`);
      await admin.query('DROP TABLE stocklock_locks, stocklock_leases, stocklock_waiters, stocklock_results');
      await assertDown(instance, shop, 'mysql', 'schema-behind', /migrate/);
      await cli('migrate', instance.env);
      await assertBack(instance, shop);
    });

    test('a read lock on all tables is named', async (t) => {
      const [instance, shop, url] = await ownDatabase();
      const admin = await session(t, url);
      await admin.query('FLUSH TABLES WITH READ LOCK');
      await assertDown(instance, shop, 'mysql', 'locked', /locked/);
      await admin.query('UNLOCK TABLES');
      await assertBack(instance, shop);
    });

    test('an open transaction on one item and one order stops only the commands that need them', async (t) => {
      const [, { buy, call }, url] = await ownDatabase();
      const { id } = (await call('POST /holds', lines('b'))).body;
      const admin = await session(t, url);
      const inventory = String((await admin.query('SELECT inventory FROM stocklock_items'))[0][0].inventory);
      await admin.query('START TRANSACTION');
      await admin.query("UPDATE stocklock_items SET paused = 0 WHERE inventory = ? AND sku = 'a'", [
        inventory,
      ]);
      await admin.query('SELECT 1 FROM stocklock_orders WHERE inventory = ? AND id = ? FOR UPDATE', [
        inventory,
        id,
      ]);
      const [ofOrder, ...answers] = await Promise.all([
        call(`POST /orders/${id}/confirm`),
        ...times(20, (n) => buy(n % 2 ? 'a' : 'b')),
      ]);
      assert.deepEqual(countBy(answers.map(verdict)), { 201: 10, '503 unavailable': 10 });
      assert.match(answers[1].body.detail, /transaction has locked the item "a"/);
      assert.match(ofOrder.body.detail, /transaction has locked the order/);
      const [waiting] = await sql.query(
        "SELECT 1 FROM information_schema.innodb_trx WHERE trx_state = 'LOCK WAIT'",
      );
      assert.equal(waiting.length, 0);
    });

    test('an instance sells on the connections that it has when the server gives no more', async () => {
      const url = await emptyDatabase();
      const user = url.split('/').at(-1);
      await sql.query(`CREATE USER ${user}@'127.0.0.1' IDENTIFIED BY 'secret'`);
      await sql.query(`GRANT ALL ON ${user}.* TO ${user}@'127.0.0.1'`);
      const limited = url.replace(/\/\/.*@/, `//${user}:secret@`);
      const { shop } = await host({ STOCKLOCK_MYSQL_URL: limited, STOCKLOCK_STRATEGY: strategy });
      const { buy, call } = await shop({ a: 100 });
      await buy('a');
      await sql.query(`ALTER USER ${user}@'127.0.0.1' WITH MAX_USER_CONNECTIONS 1`);
      await sql.query('SET GLOBAL max_connections = 10');
      const others = await Promise.all(times(11, () => createConnection(mysql.url).catch(() => {})));
      try {
        for (let round = 0; round < 3; round++) {
          const answers = await Promise.all([
            ...times(10, () => buy('a')),
            ...times(10, () => call('GET /items/a/ledger')),
            call('POST /items/a/adjustments', { delta: 1 }),
          ]);
          assert.deepEqual(countBy(answers.map(verdict)), { 200: 11, 201: 10 });
        }
      } finally {
        for (const other of others) other?.destroy();
        await until(() => sql.query('SET GLOBAL max_connections = 6000').catch(() => false));
      }
    });
  });
}

describe('beside a transaction that has locked the item "a"', async () => {
  const env = { STOCKLOCK_STRATEGY: 'optimistic' };
  const [first, second] = [await host(env), await host(env)];

  async function lockA(t, { inventory }) {
    const admin = await session(t);
    await admin.query('START TRANSACTION');
    await admin.query("SELECT 1 FROM stocklock_items WHERE inventory = ? AND sku = 'a' FOR UPDATE", [
      inventory,
    ]);
  }

  test('a cart is told so, although its other item keeps changing', async (t) => {
    const shop = await first.shop({ a: 5, b: 1e6 });
    await lockA(t, shop);
    let answer = null;
    void shop.buy('a', 'b').then((got) => {
      answer = got;
    });
    await until(async () => (await second.at(shop.inventory).buy('b')) && answer);
    assert.match(answer.body.detail, /locked the item "a"/);
  });

  test('an item that shares an expired hold with it can be read', async (t) => {
    const shop = await first.shop({ a: 5, b: 5 });
    const { expiresAt } = (await shop.call('POST /holds', { ...lines('a', 'b'), ttlSeconds: 1 })).body;
    await lockA(t, shop);
    await until(() => Date.now() > Date.parse(expiresAt));
    assert.equal(await shop.counts('b'), '4/1/0');
  });
});

test('a buyer is not told 404 while a frozen holder could still place the order', async (t) => {
  const [frozen, other] = [await host(), await host()];
  const shop = await frozen.shop({ a: 5 });
  const lock = await shop.holdLock();
  const leading = shop.buy('a');
  await lock.untilQueued(1);
  const answer = other
    .at(shop.inventory)
    .call('POST /deduct-stock', lines('new'), { 'idempotency-key': 'k' });
  await lock.untilQueued(2);
  const admin = await session(t);
  await admin.query('LOCK TABLES stocklock_items WRITE');
  await lock.release();
  await until(async () => (await shop.call('GET /locks')).body.locks[0].queueLength === 0);
  process.kill(frozen.daemon.pid, 'SIGSTOP');
  await admin.query('UNLOCK TABLES');
  const told = verdict(await answer);
  process.kill(frozen.daemon.pid, 'SIGCONT');
  await leading;
  assert.equal(told, '504 outcome-unknown');
});

test('the documented MySQL rights are enough to migrate, and their first line to sell and be healthy', async () => {
  const url = await emptyDatabase();
  const grants = blockOf('docs/settings.md', 'GRANT', 'sql').trim().split('\n');
  const envWith = async (user, statements) => {
    await sql.query(`CREATE USER ${user}@'127.0.0.1' IDENTIFIED BY 'secret'`);
    for (const grant of statements)
      await sql.query(
        grant.replace('shop_user', `${user}@'127.0.0.1'`).replace('shop', url.split('/').at(-1)),
      );
    return {
      STOCKLOCK_MYSQL_URL: url.replace(/\/\/.*@/, `//${user}:secret@`),
      STOCKLOCK_STORE: 'mysql',
      STOCKLOCK_STRATEGY: 'mysql-lock',
    };
  };
  assert.equal((await cli('migrate', await envWith('migrator', grants))).stderr, '');
  const instance = await host(await envWith('seller', grants.slice(0, 1)), { migrate: false });
  await assertBack(instance, await instance.shop({ a: 5 }));
});

test('the documented Redis rights are enough to sell, be healthy and reap', async () => {
  const [command, ...rights] = blockOf('docs/settings.md', 'ACL', 'redis').trim().split(' ');
  await redisClient.call(command, ...rights);
  await redisClient.acl('LOG', 'RESET');
  const env = {
    STOCKLOCK_STORE: 'redis',
    STOCKLOCK_REDIS_URL: redis.url.replace(/\/\/.*@/, '//shop_user:password@'),
  };
  const instance = await host(env);
  await assertBack(instance, await instance.shop({ a: 5 }));
  assert.equal((await cli('reap', env)).code, 0);
  assert.deepEqual(await redisClient.acl('LOG'), []);
});

test('a server that is too old, or is not MySQL, is refused by name', () => {
  for (const version of ['5.7.44-log', '8.0.9', '10.5.27-MariaDB', '8.0.11-TiDB-v8.5.0', '8.0.40-Vitess'])
    assert.throws(() => stockSchema.assertServer(version), new RegExp(`this server is ${version}`));
  for (const version of ['8.0.23', '8.4.3-google', '10.11.6-MariaDB-log', '11.4.2-MariaDB'])
    assert.doesNotThrow(() => stockSchema.assertServer(version));
});

test('a MySQL with no room left is named', async (t) => {
  const args = ['--innodb-file-per-table=0', '--innodb-data-file-path=ibdata1:12M:autoextend:max:28M'];
  const { url } = await lab.mysql({ args });
  // An open snapshot stops InnoDB's purge, which could free enough pages for a small sale at any moment.
  await (await session(t, url)).query('START TRANSACTION WITH CONSISTENT SNAPSHOT');
  const instance = await host({ STOCKLOCK_MYSQL_URL: url });
  const skus = times(100, (n) => String(n).padEnd(255, '-'));
  const shop = await instance.shop(Object.fromEntries(skus.map((sku) => [sku, 1e6])));
  const admin = await session(t, url);
  await admin.query('CREATE TABLE ballast (id INT AUTO_INCREMENT PRIMARY KEY, filler MEDIUMTEXT)');
  await until(() =>
    admin.query("INSERT INTO ballast (filler) VALUES (REPEAT('x', 500000))").then(
      () => false,
      ({ errno }) => errno === 1114,
    ),
  );
  await until(async () => (await shop.buy(...skus)).status !== 201);
  await assertDown(instance, { buy: () => shop.buy(...skus) }, 'mysql', 'full', /full/);
});

test('a MySQL whose InnoDB is read-only, as on an Aurora reader, is named', async () => {
  const folder = lab.path('reader');
  const writer = await startMysql(folder, { password: 'secret' });
  const { link, url } = await linkTo(writer.url);
  const instance = await host({ STOCKLOCK_MYSQL_URL: url });
  const shop = await instance.shop({ a: 5 });
  await writer.daemon.stop();
  const reader = await startMysql(folder, {
    password: 'secret',
    args: ['--innodb-read-only', '--init-file=/dev/null'],
  });
  lab.onClose(() => reader.daemon.stop('SIGKILL'));
  link.targetPort = reader.port;
  await assertDown(instance, shop, 'mysql', 'read-only', /read-only/);
});

test('a full Redis is named as the store, and is left for the MySQL lock as the lock', async (t) => {
  const [asStore, asLock] = [await host({ STOCKLOCK_STORE: 'redis' }), await host()];
  const [stored, locked] = [await asStore.shop({ a: 5 }), await asLock.shop({ a: 5 })];
  await redisClient.config('SET', 'maxmemory', '1');
  t.after(() => redisClient.config('SET', 'maxmemory', '0'));
  await assertDown(asStore, stored, 'redis', 'full', /full/);
  const { body } = await asLock.send('GET /health');
  assert.deepEqual(
    [verdict(await locked.buy('a')), body.status, body.databases.redis],
    ['201', 'degraded', 'full'],
  );
  await redisClient.config('SET', 'maxmemory', '0');
  await assertBack(asStore, stored);
});

test('a Redis user without channels still sells, and health says why it is slow', async () => {
  await redisClient.acl('SETUSER', 'deaf', 'on', '>secret', '~*', '+@all', 'resetchannels');
  const instance = await host({ STOCKLOCK_REDIS_URL: redis.url.replace(/\/\/(.*@)?/, '//deaf:secret@') });
  const { buy } = await instance.shop({ a: 5 });
  const { body } = await instance.send('GET /health');
  assert.deepEqual(
    [verdict(await buy('a')), body.status, body.databases.redis],
    ['201', 'degraded', 'no-channels'],
  );
});

test('a stalled MySQL sees no handshake dropped, which would count against the address', async (t) => {
  const stalled = [];
  let isStalled = false;
  const forward = (client) => {
    const server = connect(mysql.port, '127.0.0.1').on('error', () => {});
    client.pipe(server).pipe(client);
  };
  const proxy = createServer((client) => {
    t.after(() => client.destroy());
    client.on('error', () => {});
    if (isStalled) stalled.push(client.resume());
    else forward(client);
  });
  await once(proxy.listen(0, '127.0.0.1'), 'listening');
  t.after(() => proxy.close());
  const { inventory } = await (await host()).shop({ a: 5 });
  const url = mysql.url.replace(mysql.port, proxy.address().port);
  const cold = await host({ STOCKLOCK_MYSQL_URL: url, STOCKLOCK_STRATEGY: 'mysql-lock' }, { migrate: false });
  isStalled = true;
  const answers = await Promise.all([cold.at(inventory).buy('a'), cold.at(inventory).call('GET /locks')]);
  assert.deepEqual(answers.map(verdict), ['503 unavailable', '503 unavailable']);
  await cold.send('GET /health');
  assert.deepEqual(
    new Set(stalled.map((client) => client.readableEnded || client.destroyed)),
    new Set([false]),
  );
  isStalled = false;
  stalled.forEach(forward);
  assert.equal(verdict(await cold.at(inventory).buy('a')), '201');
});

for (const delayMs of [400, 1000]) {
  test(`the MySQL lock sells with no 504 when a round trip takes ${delayMs} ms`, async () => {
    const { link, url } = await linkTo(mysql.url);
    const { inventory, counts } = await (await host()).shop({ a: 100 });
    const env = { STOCKLOCK_MYSQL_URL: url, STOCKLOCK_STRATEGY: 'mysql-lock' };
    const shops = (await Promise.all(times(3, () => host(env, { migrate: false })))).map(({ at }) =>
      at(inventory),
    );
    link.delayMs = delayMs;
    const verdicts = [];
    const buyOne = async ({ buy }) => verdicts[verdicts.push(verdict(await buy('a'))) - 1] === '201';
    await Promise.all(times(9, (n) => until(() => buyOne(shops[n % 3]), 60_000)));
    assert.deepEqual(
      verdicts.filter((each) => !/^(201|503)/.test(each)),
      [],
    );
    assert.equal(await counts('a'), '91/0/9');
  });
}
