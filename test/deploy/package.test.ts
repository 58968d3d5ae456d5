import assert from 'node:assert/strict';
import { cpSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { test } from 'node:test';
import { build } from 'esbuild';
import { freePort } from '../../lib/local/servers.ts';
import { ROOT } from '../../scripts/bundle.ts';
import { exec, launch, node } from '../support/commands.ts';
import { lab, until, urls } from '../support/world.ts';

// The tarball's files beside only its declared dependencies, which needs no registry.
const cwd = lab.path('app');
const installed = join(cwd, 'node_modules/stocklock');
const staging = lab.path('staging');
const manifest = JSON.parse(readFileSync(join(ROOT, 'package.json')));
for (const part of manifest.files) cpSync(join(ROOT, part), join(staging, part), { recursive: true });
writeFileSync(join(staging, 'package.json'), JSON.stringify({ ...manifest, scripts: {} }));
const tarball = (await exec('npm', ['pack', '--silent'], { cwd: staging })).stdout.trim();
mkdirSync(installed, { recursive: true });
await exec('tar', ['-xzf', join(staging, tarball), '--strip-components=1', '-C', installed]);
for (const name of [...Object.keys(manifest.dependencies), '@types/node', '@middy/http-error-handler']) {
  mkdirSync(dirname(join(cwd, 'node_modules', name)), { recursive: true });
  symlinkSync(join(ROOT, 'node_modules', name), join(cwd, 'node_modules', name));
}
writeFileSync(join(cwd, 'package.json'), '{"type":"module"}');
/** The Node that runs npm, which may be older than the one that runs the tests. */
const systemNode = process.env.npm_node_execpath ?? process.execPath;

test('`stocklock dev` runs a sale from the installed package', async (t) => {
  const env = { ...urls, PORT: String(await freePort()) };
  const running = launch(t, systemNode, [join(installed, manifest.bin.stocklock), 'dev'], { cwd, env });
  const [curlLine] = await until(() => running.output.match(/curl .*\n/));
  assert.equal(JSON.parse((await exec('sh', ['-c', curlLine])).stdout).status, 'confirmed');
  assert.match(await (await fetch(running.output.match(/http\S+console/)[0])).text(), /^<!doctype html>/);
  assert.deepEqual(await running.pressCtrlC(), [0, null]);
});

test('a script that uses both backends exits by itself once its own clients are closed', async () => {
  const script = `
    import { Redis } from 'ioredis';
    import { createPool } from 'mysql2';
    import { withLock } from 'stocklock';
    import { mysqlLocks } from 'stocklock/mysql';
    import { redisLocks } from 'stocklock/redis';
    const [redis, pool] = [new Redis(process.env.STOCKLOCK_REDIS_URL), createPool(process.env.STOCKLOCK_MYSQL_URL)];
    await mysqlLocks(pool).migrate();
    for (const backend of [redisLocks(redis), mysqlLocks(pool)]) {
      console.log(...(await Promise.all([1, 2, 3].map((n) => withLock({ backend, key: 'a' }, () => n)))));
    }
    await redis.quit();
    pool.end();`;
  const result = await exec(systemNode, ['--input-type=module', '--eval', script], {
    cwd,
    env: urls,
    timeout: 25_000,
  });
  assert.deepEqual(result, { code: 0, stdout: '1 2 3\n1 2 3\n', stderr: '' });
});

test('every entry but the engine loads through require, where that cannot load an ES module', async () => {
  const script = `
    const { withLock } = require('stocklock');
    for (const entry of ['client', 'redis', 'mysql', 'conformance']) require('stocklock/' + entry);
    withLock({ backend: require('stocklock/memory').memoryLocks(), key: 'a' }, () => console.log('held'));`;
  const flags = ['--no-experimental-require-module', '--input-type=commonjs', '--eval'];
  assert.deepEqual(await exec(systemNode, [...flags, script], { cwd }), {
    code: 0,
    stdout: 'held\n',
    stderr: '',
  });
});

test('the examples compile against the installed types, and a misuse does not', async () => {
  cpSync(join(installed, 'docs/examples'), cwd, { recursive: true });
  const misuse = "import { withLock } from 'stocklock';\nimport { memoryLocks } from 'stocklock/memory';\n";
  writeFileSync(
    join(cwd, 'misuse.ts'),
    `${misuse}withLock({ backend: memoryLocks(), key: 'a' }, (lease) => lease.fence.length);`,
  );
  const compilerOptions = {
    strict: true,
    module: 'nodenext',
    target: 'esnext',
    noEmit: true,
    skipLibCheck: true,
    types: ['node'],
  };
  writeFileSync(join(cwd, 'tsconfig.json'), JSON.stringify({ compilerOptions }));
  const { stdout } = await node(join(ROOT, 'node_modules/.bin/tsc'), [], { cwd });
  assert.match(stdout, /^misuse\.ts.*'length' does not exist on type 'number'\.\n$/);
});

test('an entry loads neither the other driver nor the service', async () => {
  const allowed = {
    '.': ['valibot'],
    './redis': [],
    './memory': [],
    './mysql': [],
  };
  for (const [entry, packages] of Object.entries(allowed)) {
    const entryPoints = [join(installed, manifest.exports[entry].import)];
    const { metafile } = await build({
      entryPoints,
      bundle: true,
      write: false,
      metafile: true,
      packages: 'external',
      platform: 'node',
      format: 'esm',
    });
    const imports = Object.values(metafile.inputs).flatMap((input) => input.imports);
    const external = imports
      .filter(({ external: is, path }) => is && !path.startsWith('node:'))
      .map(({ path }) => path);
    assert.deepEqual([...new Set(external)].sort(), packages);
    assert.deepEqual(
      imports.filter(({ path }) => /lib\/(stock|http|service)\//.test(path)),
      [],
    );
  }
});

test('the client bundles for a browser, with no driver and nothing of Node', async () => {
  const entryPoints = [join(installed, manifest.exports['./client'].import)];
  const { metafile } = await build({
    entryPoints,
    bundle: true,
    write: false,
    metafile: true,
    platform: 'browser',
  });
  const packages = Object.keys(metafile.inputs).map((path) => path.match(/.*node_modules\/([^/]+)/)[1]);
  assert.deepEqual(new Set(packages), new Set(['stocklock', 'uuid', 'valibot']));
});
