import assert from 'node:assert/strict';
import { statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'node:test';
import { createConnection } from 'mysql2/promise';
import { createClient } from '../../lib/http/client.ts';
import { KEYS } from '../../loadtest/client.ts';
import { fitConcurrency, totalOf } from '../../scripts/aws/concurrency.ts';
import { SERVERLESS } from '../../scripts/offline.ts';
import { Account } from '../support/aws.ts';
import { certificate, tlsMysql } from '../support/certificates.ts';
import { copyOfCheckout } from '../support/checkout.ts';
import { node } from '../support/commands.ts';
import { runBlock } from '../support/manual.ts';
import { line } from '../support/stock.ts';
import { lab } from '../support/world.ts';

const cwd = copyOfCheckout();
const GIVEN = { STOCKLOCK_SUBNET_IDS: 'subnet-1', STOCKLOCK_SECURITY_GROUP_IDS: 'sg-1' };

async function accountWith(quota) {
  const account = new Account(quota);
  const aws = await account.open();
  const run = (script, flags, { env, input = '' } = {}) =>
    node(script, `--stage prod --region eu-west-1 ${flags}`.trim().split(' '), {
      cwd,
      env: { ...aws, ...env },
      input,
    });
  const deploy = (...how) => run('scripts/deploy.ts', ...how);
  async function assertRefused(cause, ...how) {
    const before = account.changes.length;
    const { code, stderr } = await deploy(...how);
    assert.match(stderr, cause);
    assert.deepEqual([code > 0, account.changes.slice(before)], [true, []]);
  }
  return { account, aws, run, deploy, assertRefused };
}

describe('a new account, with a quota of 10', async () => {
  const { account, aws, run, deploy, assertRefused } = await accountWith(10);
  const stock = () => createClient({ url: account.url, key: account.secrets['stocklock/prod/admin-key'] });

  test('nothing is created without a yes, without the rights, or for stock in Redis', async () => {
    await assertRefused(/Nothing was changed/, '', { input: 'no\n' });
    await assertRefused(/Nothing was changed/, '');
    await assertRefused(/STOCKLOCK_STORE: must be mysql/, '--yes', { env: { STOCKLOCK_STORE: 'redis' } });
    account.denies = /account-settings/;
    await assertRefused(/Not authorized/, '--yes');
    account.denies = undefined;
    await assertRefused(/AWS_PROD_PROFILE: must not be set/, '--yes', { env: { AWS_PROD_PROFILE: 'other' } });
    for (const command of ['deploy', 'deploy function -f items', 'rollback -t 1'])
      assert.match(
        (await node(SERVERLESS, command.split(' '), { cwd, env: aws })).stdout,
        /Use `npm run deploy`/,
      );
    assert.deepEqual(account.changes, []);
  });

  test('one command shows the plan, deploys with no reservations, migrates, and prints the addresses', async () => {
    const output = await runBlock('docs/aws.md', 'npm run deploy', {
      cwd,
      env: aws,
      input: 'yes\n',
    });
    for (const text of [
      '100 a second together',
      'db.t4g.medium, twice',
      '"status":"ok"',
      `${account.url}/console`,
      '--secret-id stocklock/prod/admin-key',
    ])
      assert.ok(output.includes(text), `${text} in ${output}`);
    for (const secret of Object.values(account.secrets)) assert.ok(!output.includes(secret));
    assert.deepEqual(new Set(Object.values(account.reserved)), new Set([undefined]));
    await stock().setItem('mask', { available: 5 });
    assert.equal((await stock().deduct({ lines: [line('mask')] })).lines[0].remaining, 4);
  });

  test('commands run inside the VPC, with their files and exit codes', async () => {
    writeFileSync(join(cwd, 'stock.csv'), 'sku,available\nkäppi,7\n');
    assert.match(await runBlock('docs/aws.md', 'npm run -s cli', { cwd, env: aws }), /2 items/);
    assert.equal((await stock().getItem('käppi')).available, 7);
    await run('scripts/cli.ts', 'dump --inventory main shop.dump');
    assert.equal(statSync(join(cwd, 'shop.dump')).mode & 0o777, 0o600);
    assert.equal((await run('scripts/cli.ts', 'restore shop.dump --inventory copy')).code, 0);
    assert.match((await run('scripts/cli.ts', 'export --inventory copy')).stdout, /^mask,4,0,1/m);
    assert.equal((await run('scripts/cli.ts', 'audit --inventory absent')).code, 2);
    assert.match((await run('scripts/cli.ts', 'import absent.csv')).stderr, /absent.csv: is not a file/);
    assert.match((await run('scripts/reap.ts', '')).stdout, /"done":true/);
  });

  test('with a larger quota, concurrency is fitted to the database, and a restore is asked about and remembered', async () => {
    account.quota = 1000;
    await assertRefused(/must not be set/, '', { env: GIVEN });
    assert.match(
      (await deploy('--snapshot before-the-drop')).stdout,
      /Orders taken since that snapshot will be gone/,
    );
    await runBlock('docs/runbook.md', '--snapshot', { cwd, env: aws, input: 'yes\n' });
    const { DBSnapshotIdentifier, MasterUsername } = account.template.Resources.Mysql.Properties;
    assert.deepEqual([DBSnapshotIdentifier, MasterUsername], ['before-the-drop', undefined]);
    const { reserved } = account;
    assert.ok(totalOf(reserved) > 90 && totalOf(reserved) * 3 <= 300 && reserved.orders === reserved.holds);

    await assertRefused(/restored already/, '--snapshot before-the-drop --yes');
    account.denies = /CreateChangeSet/;
    const { stdout } = await deploy('');
    assert.doesNotMatch(stdout, /Type yes/);
    assert.ok(stdout.includes(`deduct-stock can reach ${reserved['deduct-stock'] * 10} a second`));
    assert.match(await runBlock('docs/runbook.md', '--dry-run', { cwd, env: aws }), /db\.r7g\.large/);
  });
});

test('your own databases need no yes, get the reservations that fit, and fail a deploy when they are unhealthy', async () => {
  const { account, aws, deploy, assertRefused } = await accountWith(400);
  const [database, lockServer] = [
    await tlsMysql(certificate('server', account.authority)),
    await lab.redis(),
  ];
  account.secrets['stocklock/prod'] = {
    mysqlUrl: `${database.url}?ssl=true`,
    redisUrl: lockServer.url,
    adminKey: KEYS.STOCKLOCK_ADMIN_KEY,
    checkoutKey: KEYS.STOCKLOCK_CHECKOUT_KEY,
  };
  await assertRefused(/need 30 MySQL connections/, '--max-connections 20', { env: GIVEN });
  assert.match(await runBlock('docs/aws.md', 'STOCKLOCK_SUBNET_IDS', { cwd, env: aws }), /applied: 4/);
  const first = account.reserved;
  assert.ok(totalOf(first) > 290);
  await assertRefused(/STOCKLOCK_SUBNET_IDS: is required/, '--yes');
  await assertRefused(/STOCKLOCK_MYSQL_CA: was set at the last deploy/, '', { env: GIVEN });
  // As in release 0.1.0, most of the quota is reserved for orders, so other functions can grow only after these shrink.
  const { DeductDashstockLambdaFunction: seller, ReadsLambdaFunction: reader } = account.template.Resources;
  seller.Properties.ReservedConcurrentExecutions += 50;
  reader.Properties.ReservedConcurrentExecutions -= 50;

  const admin = await createConnection(database.url);
  await admin.query('DROP PROCEDURE stocklock_commit_v2').finally(() => admin.end());
  await lockServer.daemon.stop();
  const { code, stderr } = await deploy('', {
    env: { ...GIVEN, STOCKLOCK_MYSQL_CA: '/var/runtime/ca-cert.pem' },
  });
  assert.match(stderr, /not healthy.*"mysql":"ok"/);
  assert.deepEqual([code, account.reserved], [1, first]);
});

test('fitted concurrency never passes the quota or the connections, and leaves no function without an instance', () => {
  const wanted = { sell: 200, read: 200, items: 10, migrate: 1 };
  for (let available = 10; available < 600; available += 7) {
    for (const maxConnections of [450, 700, 5000]) {
      const { reserved, instances } = fitConcurrency(wanted, {
        available,
        maxConnections,
        connectionsEach: 3,
      });
      assert.ok(instances * 3 <= maxConnections && instances <= (reserved ? available - 100 : available));
      assert.ok(Object.entries(reserved ?? {}).every(([name, count]) => count >= 1 && count <= wanted[name]));
    }
  }
  assert.deepEqual(fitConcurrency(wanted, { available: 1000, connectionsEach: 3 }).reserved, wanted);
});
