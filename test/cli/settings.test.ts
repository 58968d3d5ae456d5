import assert from 'node:assert/strict';
import { test } from 'node:test';
import { readKeys } from '../../lib/http/auth.ts';
import { readSettings } from '../../lib/service/settings.ts';
import { KEYS } from '../../loadtest/client.ts';
import { CLI, node } from '../support/commands.ts';

const MYSQL = { STOCKLOCK_MYSQL_URL: 'mysql://user:hunter2@127.0.0.1:1/shop' };
const REDIS = { STOCKLOCK_REDIS_URL: 'redis://:hunter2@127.0.0.1:1' };
const ON_REDIS = { STOCKLOCK_STORE: 'redis' };

test('the strategy follows from the URLs that are set', () => {
  const chosen = [MYSQL, { ...REDIS, ...ON_REDIS }, { ...MYSQL, ...REDIS }]
    .map(readSettings)
    .map(({ store, strategy }) => `${store} ${strategy}`);
  assert.deepEqual(chosen, ['mysql mysql-lock', 'redis redis-lock', 'mysql redis-lock']);
});

test('a URL may have several hosts and an encoded password', () => {
  const { addresses, password, path, tls } = readSettings({
    ...ON_REDIS,
    STOCKLOCK_REDIS_URL: 'rediss+sentinel://:p%40%2Fss@a:1,[::1]:2/shop',
  }).redis;
  assert.deepEqual(
    [addresses, password, path, Boolean(tls)],
    [
      [
        { host: 'a', port: 1 },
        { host: '::1', port: 2 },
      ],
      'p@/ss',
      'shop',
      true,
    ],
  );
});

test('a bad setting is named, and its value never shown', () => {
  const cases = [
    ['STOCKLOCK_MYSQL_URL', undefined],
    ['STOCKLOCK_MYSQL_URL', 'postgres://user:hunter2@db/shop'],
    ['STOCKLOCK_MYSQL_URL', 'mysql://user:hunter2@db'],
    ['STOCKLOCK_MYSQL_URL', 'mysql://user:hunter2#@db/shop'],
    ['STOCKLOCK_MYSQL_URL', 'mysql://user:hunter2@db/shop?sslmode=require'],
    ['STOCKLOCK_REDIS_URL', 'redis://:hunter2@a,b'],
    ['STOCKLOCK_REDIS_URL', '{{resolve:secretsmanager:hunter2}}'],
    ['STOCKLOCK_STORE', 'hunter2'],
    ['STOCKLOCK_STORE', 'redis'],
    ['STOCKLOCK_STRATEGY', 'redis-lock'],
    ['STOCKLOCK_MAX_QUEUE', '0'],
    ['STOCKLOCK_MYSQL_CA', '/hunter2.pem'],
  ];
  for (const [name, value] of cases) {
    assert.throws(
      () => readSettings({ ...MYSQL, [name]: value }),
      ({ message }) => message.includes(name) && !message.includes('hunter2'),
      name,
    );
  }
  assert.throws(
    () => readSettings({ ...REDIS, ...ON_REDIS, STOCKLOCK_STRATEGY: 'pessimistic' }),
    /STOCKLOCK_STRATEGY/,
  );
});

test('keys are required, strong, resolved and different', () => {
  const bad = [
    undefined,
    'hunter2',
    'a'.repeat(40),
    '{{resolve:secretsmanager:stocklock/dev:SecretString:key}}',
    `${KEYS.STOCKLOCK_ADMIN_KEY},`,
  ];
  for (const name of Object.keys(KEYS)) {
    for (const value of bad.slice(name === 'STOCKLOCK_READ_KEY' ? 1 : 0))
      assert.throws(() => readKeys({ ...KEYS, [name]: value }, { isLocal: true }), {
        message: new RegExp(`^${name}`),
      });
  }
  for (const name of ['STOCKLOCK_CHECKOUT_KEY', 'STOCKLOCK_READ_KEY'])
    assert.throws(
      () => readKeys({ ...KEYS, [name]: KEYS.STOCKLOCK_ADMIN_KEY }, { isLocal: false }),
      /must differ/,
    );
  assert.equal(readKeys({ ...KEYS, STOCKLOCK_READ_KEY: undefined }, { isLocal: false }).length, 2);
});

test('serve refuses to start without keys, even if it is told that it is offline', async () => {
  const { code, stderr } = await node(CLI, ['serve'], { env: { ...MYSQL, IS_OFFLINE: 'true' } });
  assert.deepEqual([code, stderr.split(':')[0]], [2, 'STOCKLOCK_ADMIN_KEY']);
});

test('every command has help, and exit codes tell bad usage from failure', async () => {
  for (const command of ['dev', 'serve', 'migrate', 'reap', 'audit', 'import', 'export']) {
    const { code, stdout } = await node(CLI, [command, '--help']);
    assert.deepEqual([code, stdout.startsWith(`Usage: stocklock ${command}`)], [0, true]);
  }
  for (const [expected, ...args] of [
    [2, 'sell'],
    [2, 'import'],
    [2, 'import', 'absent.csv'],
    [1, 'migrate'],
    [1, 'reap'],
    [1, 'export'],
  ]) {
    const { code, stdout, stderr } = await node(CLI, args, { env: MYSQL });
    assert.equal(code, expected, args.join(' '));
    assert.doesNotMatch(stdout + stderr, /hunter2|\n +at /);
  }
});
