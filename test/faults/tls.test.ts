import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { Redis } from 'ioredis';
import { freePort } from '../../lib/local/servers.ts';
import { openService } from '../../lib/service/service.ts';
import { readSettings } from '../../lib/service/settings.ts';
import { describe } from '../../lib/stock/errors.ts';
import { certificate, tlsMysql, tlsRedis } from '../support/certificates.ts';
import { codeOf, line, shop } from '../support/stock.ts';
import { lab, mysql, sql, times, until } from '../support/world.ts';

const [ca, otherCa] = [certificate('ca'), certificate('other-ca')];
const server = certificate('server', ca);
const urls = { MYSQL: `${(await tlsMysql(server)).url}?ssl=true`, REDIS: (await tlsRedis(server)).url };
const envFor = (name, url, authority) => ({
  [`STOCKLOCK_${name}_URL`]: url,
  [`STOCKLOCK_${name}_CA`]: authority,
  STOCKLOCK_STORE: name.toLowerCase(),
  STOCKLOCK_LOG_LEVEL: 'silent',
});

async function failureOf(env) {
  const service = await openService(readSettings(env));
  return service.stock
    .connect()
    .then(() => 'connected', describe)
    .finally(service.close);
}

for (const [name, url] of Object.entries(urls)) {
  test(`${name} sells over TLS with a private CA, given as a path or as text`, async () => {
    const services = [
      await lab.service(envFor(name, url, ca.cert)),
      await lab.service(envFor(name, url, readFileSync(ca.cert, 'utf8'))),
    ];
    const { order, problems } = await shop(services, { mask: 20 });
    assert.deepEqual(
      new Set((await Promise.all(times(20, () => order([line('mask')])))).map(codeOf)),
      new Set(['ok']),
    );
    assert.deepEqual(await problems(20), []);
  });

  test(`${name} refuses a wrong CA, no CA, and a certificate for another name`, async () => {
    assert.match(await failureOf(envFor(name, url, otherCa.cert)), /certificate/);
    assert.match(await failureOf(envFor(name, url)), /certificate/);
    assert.match(
      await failureOf(envFor(name, url.replace('127.0.0.1', 'localhost'), ca.cert)),
      /does not match/,
    );
  });
}

test('MySQL does not fall back to plain text or to an unknown certificate', async () => {
  assert.match(
    await failureOf(envFor('MYSQL', `${mysql.url}?ssl=true`, ca.cert)),
    /secure connection|certificate/,
  );
});

async function assertSells(env) {
  const { order, problems } = await shop([await lab.service(env)], { mask: 1 });
  assert.deepEqual([codeOf(await order([line('mask')])), await problems(1)], ['ok', []]);
}

test("MySQL with a certificate that names no host, as Cloud SQL's does, is verified by its own authority", async () => {
  const { url } = await tlsMysql(certificate('project:instance', ca, ''));
  await assertSells(envFor('MYSQL', `${url}?ssl=verify-ca`, ca.cert));
  assert.match(await failureOf(envFor('MYSQL', `${url}?ssl=verify-ca`, otherCa.cert)), /certificate/);
  assert.throws(
    () => readSettings(envFor('MYSQL', `${url}?ssl=verify-ca`)),
    /STOCKLOCK_MYSQL_CA: is required/,
  );
});

test('a cluster that announces addresses, as on Azure, is verified by the name in the URL', async () => {
  const args = `--cluster-enabled yes --cluster-port ${await freePort()} --tls-cluster yes --tls-ca-cert-file ${ca.cert} --cluster-announce-ip 127.0.0.1`;
  const { url, plainUrl } = await tlsRedis(certificate('cache', ca, 'DNS:localhost'), {
    args: args.split(' '),
  });
  const admin = new Redis(plainUrl);
  await admin.call('CLUSTER', 'ADDSLOTSRANGE', 0, 16_383);
  await until(async () => (await admin.call('CLUSTER', 'INFO')).includes('cluster_state:ok'));
  admin.disconnect();
  const byAddress = url.replace('rediss', 'rediss+cluster');
  await assertSells(envFor('REDIS', byAddress.replace('127.0.0.1', 'localhost'), ca.cert));
  assert.notEqual(await failureOf(envFor('REDIS', byAddress, ca.cert)), 'connected');
});

test('MySQL is reached through a Unix socket', async () => {
  await sql.query("CREATE USER by_socket@localhost IDENTIFIED BY 'secret'");
  await sql.query('GRANT ALL ON stocklock.* TO by_socket@localhost');
  const [[{ folder }]] = await sql.query('SELECT @@datadir AS folder');
  await assertSells(
    envFor('MYSQL', `mysql://by_socket:secret@localhost:1/stocklock?socket=${folder}mysql.sock`),
  );
});
