import assert from 'node:assert/strict';
import { appendFileSync } from 'node:fs';
import { test } from 'node:test';
import { Redis } from 'ioredis';
import { createPool } from 'mysql2/promise';
import { serverBinaries } from '../../lib/local/binaries.ts';
import { Daemon } from '../../lib/local/process.ts';
import { freePort } from '../../lib/local/servers.ts';
import { withLock } from '../../lib/lock/index.ts';
import { startSale } from '../../loadtest/chaos/sale.ts';
import { canReplicate, startReplicated } from '../../loadtest/replica.ts';
import { codeOf, line, shop } from '../support/stock.ts';
import { lab, linkTo, times, until } from '../support/world.ts';

const password = 'topology';
const onRedis = (url) => ({ STOCKLOCK_REDIS_URL: url, STOCKLOCK_STORE: 'redis' });

async function redisNode(...args) {
  const server = await lab.redis({
    password,
    args: ['--masterauth', password, '--repl-diskless-sync-delay', '0', ...args],
  });
  return { ...server, client: clientOf(server.url) };
}

function clientOf(url) {
  const client = new Redis(url).on('error', () => {});
  lab.onClose(() => client.disconnect());
  return client;
}

const hasReplica = async ({ client }) => (await client.info('replication')).includes('state=online');

async function replicatedPair() {
  const primary = await redisNode();
  const replica = await redisNode('--replicaof', '127.0.0.1', String(primary.port));
  await until(() => hasReplica(primary));
  return { primary, replica };
}

/** Runs a mixed sale on two instances, with `failure` in the middle of it, and checks its whole history. */
async function saleAcross(env, failure, inventories = ['main']) {
  const sale = await startSale(lab, {
    seed: 'failover',
    shoppers: 24,
    env,
    instanceEnvs: [env, env],
    inventories,
    hasFailovers: true,
  });
  const moreOperations = async () => {
    await sale.nextSuccess();
    const before = sale.operations();
    await until(() => sale.operations() > before + 500);
  };
  const fence = () =>
    withLock({ backend: sale.service.lockBackends[0], key: 'fenced' }, (lease) => lease.fence);
  await moreOperations();
  const fenceBefore = await fence();
  await failure();
  await moreOperations();
  assert.deepEqual((await sale.finish()).violations.slice(0, 5), []);
  assert.ok((await until(() => fence().catch(() => false))) > fenceBefore);
  await Promise.all(sale.instances.map(({ daemon }) => daemon.stop('SIGKILL')));
}

async function sentinelsFor({ primary }) {
  const { redisServer, env } = await serverBinaries();
  const ports = await Promise.all(times(3, freePort));
  const clients = ports.map((port) => clientOf(`redis://127.0.0.1:${port}`));
  for (const [index, port] of ports.entries()) {
    const config = lab.path('sentinel.conf');
    const watch = [
      `monitor shop 127.0.0.1 ${primary.port} 2`,
      `auth-pass shop ${password}`,
      'down-after-milliseconds shop 1500',
      'failover-timeout shop 3000',
    ];
    appendFileSync(
      config,
      [`port ${port}`, 'bind 127.0.0.1', ...watch.map((setting) => `sentinel ${setting}`)].join('\n'),
    );
    const probe = () => clients[index].ping();
    const daemon = await new Daemon({
      command: redisServer,
      args: [config, '--sentinel'],
      env,
      logFile: `${config}.log`,
      probe,
    }).start();
    lab.onClose(() => daemon.stop('SIGKILL'));
  }
  for (const client of clients)
    await until(async () => /status=ok.*slaves=1,sentinels=3/.test(await client.info('sentinel')));
  return { clients, url: `redis+sentinel://:${password}@${ports.map((port) => `127.0.0.1:${port}`)}/shop` };
}

test('Redis Sentinel: the primary is killed mid-sale', async () => {
  const pair = await replicatedPair();
  const { url } = await sentinelsFor(pair);
  await saleAcross(onRedis(url), () => pair.primary.daemon.stop('SIGKILL'));
});

test('Redis Sentinel: the replica is promoted while the old primary still takes writes', async () => {
  const pair = await replicatedPair();
  const { url, clients } = await sentinelsFor(pair);
  await saleAcross(onRedis(url), async () => {
    await until(() => clients[0].call('SENTINEL', 'FAILOVER', 'shop').catch(() => false));
    await until(async () => (await pair.replica.client.role())[0] === 'master');
  });
});

test('Redis Cluster: several inventories, and a node is lost', async () => {
  const nodes = [];
  for (const busPort of await Promise.all(times(6, freePort))) {
    nodes.push(
      await redisNode(
        '--cluster-enabled',
        'yes',
        '--cluster-node-timeout',
        '1500',
        '--cluster-port',
        String(busPort),
      ),
    );
    nodes.at(-1).busPort = busPort;
  }
  for (const [index, { client }] of nodes.slice(0, 3).entries()) {
    await client.call('CLUSTER', 'ADDSLOTSRANGE', index * 5462, Math.min(16_383, index * 5462 + 5461));
    await client.call('CLUSTER', 'SET-CONFIG-EPOCH', index + 1);
  }
  // Roles are given out only once every node knows every other.
  for (const [index, { client, port, busPort }] of nodes.entries()) {
    if (index === 0) continue;
    await nodes[0].client.call('CLUSTER', 'MEET', '127.0.0.1', port, busPort);
    await until(
      async () => (await client.call('CLUSTER', 'NODES')).match(/master.* connected/g)?.length === index + 1,
    );
  }
  for (const { client } of nodes) {
    await until(
      async () =>
        (await client.call('CLUSTER', 'NODES')).match(/master.* connected/g)?.length === nodes.length,
    );
  }
  for (const [index, primary] of nodes.slice(0, 3).entries()) {
    const id = await primary.client.call('CLUSTER', 'MYID');
    await until(() => nodes[index + 3].client.call('CLUSTER', 'REPLICATE', id).catch(() => false));
    await until(() => hasReplica(primary));
  }
  for (const { client } of nodes) {
    await until(async () => (await client.call('CLUSTER', 'INFO')).includes('cluster_state:ok'));
    await until(async () => (await client.call('CLUSTER', 'NODES')).match(/slave/g)?.length === 3);
  }

  const url = `redis+cluster://:${password}@${nodes.slice(0, 3).map(({ port }) => `127.0.0.1:${port}`)}`;
  const loseNode = async () => {
    for (const { client } of nodes.slice(0, 3))
      assert.ok((await client.keys('stocklock:stock:*')).length > 0);
    await nodes[0].daemon.stop('SIGKILL');
  };
  const connectionsSoFar = async () => {
    const stats = await Promise.all(nodes.map(({ client }) => client.info('stats')));
    return stats.reduce((sum, text) => sum + Number(text.match(/total_connections_received:(\d+)/)[1]), 0);
  };
  const service = await lab.service(onRedis(url));
  const { order } = await shop([service], { mask: 1e6 });
  await Promise.all([order([line('mask')]), service.health()]);
  const [before, startedAtMs] = [await connectionsSoFar(), Date.now()];
  await until(async () => (await order([line('mask')])) && Date.now() > startedAtMs + 3200);
  assert.ok((await connectionsSoFar()) - before <= 2, 'a quiet cluster gets no new connection every second');
  service.close();

  await saleAcross(onRedis(url), loseNode, ['a', 'b', 'c']);
});

for (const ending of ['killed', 'left running read-only']) {
  test(`MySQL: a semi-synchronous replica is promoted behind the same address, and the primary is ${ending}`, async (t) => {
    if (!(await canReplicate())) return t.skip('it needs MariaDB');
    const { primary, replica } = await startReplicated(lab);
    const [onPrimary, onReplica] = [primary, replica].map(({ url }) =>
      createPool({ uri: url, multipleStatements: true }),
    );
    t.after(() => Promise.allSettled([onPrimary.end(), onReplica.end()]));
    // An ordinary user, whom read_only applies to.
    await onPrimary.query(
      "CREATE USER shop@'127.0.0.1' IDENTIFIED BY ?; GRANT ALL ON stocklock.* TO shop@'127.0.0.1'",
      [new URL(primary.url).password],
    );
    const { link, url } = await linkTo(primary.url.replace('//stocklock', '//shop'));

    await saleAcross({ STOCKLOCK_MYSQL_URL: url }, async () => {
      await (ending === 'killed'
        ? primary.daemon.stop('SIGKILL')
        : onPrimary.query('SET GLOBAL read_only = ON'));
      await onReplica.query('STOP SLAVE IO_THREAD');
      await until(async () => {
        const [[status]] = await onReplica.query('SHOW SLAVE STATUS');
        return /read all relay log/.test(status.Slave_SQL_Running_State);
      });
      await onReplica.query('STOP SLAVE');
      link.targetPort = replica.port;
    });
  });
}

test('the Redis store acknowledges only what its replica has, also on a replay', async () => {
  const { primary, replica } = await replicatedPair();
  const { order } = await shop([await lab.service(onRedis(primary.url))], { mask: 5 });
  const buy = () => order([line('mask')], {}, 'one key');
  replica.daemon.signal('SIGSTOP');
  for (const _ of [1, 2]) await assert.rejects(buy(), { code: 'outcome-unknown' });
  replica.daemon.signal('SIGCONT');
  assert.equal((await buy()).value.lines[0].remaining, 4);
  await replica.daemon.stop('SIGKILL');
  assert.equal(codeOf(await until(() => order([line('mask')]).catch(() => false))), 'ok');
});
