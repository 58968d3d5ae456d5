import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { freePort } from '../../lib/local/servers.ts';
import { openService } from '../../lib/service/service.ts';
import { readSettings } from '../../lib/service/settings.ts';
import { describe } from '../../lib/stock/errors.ts';
import { codeOf, line, shop } from '../support/stock.ts';
import { lab, mysql, times } from '../support/world.ts';

function certificate(name, issuer) {
  const [cert, key] = [lab.path('cert.pem'), lab.path('key.pem')];
  const signing = issuer
    ? `-CA ${issuer.cert} -CAkey ${issuer.key} -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE`
    : '';
  const args = `req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=${name} -out ${cert} -keyout ${key} ${signing}`;
  execFileSync('openssl', args.trim().split(' '), { stdio: 'ignore' });
  return { cert, key };
}

const [ca, otherCa] = [certificate('ca'), certificate('other-ca')];
const { cert, key } = certificate('server', ca);
const tlsPort = await freePort();
const secureMysql = await lab.mysql({ args: [`--ssl-cert=${cert}`, `--ssl-key=${key}`] });
const secureRedis = await lab.redis({
  args: `--tls-port ${tlsPort} --tls-cert-file ${cert} --tls-key-file ${key} --tls-auth-clients no`.split(
    ' ',
  ),
});
const urls = {
  MYSQL: `${secureMysql.url}?ssl=true`,
  REDIS: secureRedis.url.replace('redis:', 'rediss:').replace(/\d+$/, tlsPort),
};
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
