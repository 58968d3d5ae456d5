import assert from 'node:assert/strict';
import { cpSync, globSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { after, test } from 'node:test';
import { createClient } from '../lib/http/client.ts';
import { freePort } from '../lib/local/servers.ts';
import { ROOT } from '../scripts/bundle.ts';
import { copyOfCheckout } from './support/checkout.ts';
import { exec, launch, node } from './support/commands.ts';
import { blockOf, blocksOf, runShell } from './support/manual.ts';
import { lab, until, urls } from './support/world.ts';

const PAGES = ['README.md', ...globSync('docs/*.md', { cwd: ROOT })];
const cwd = copyOfCheckout();
const env = { ...urls, PORT: String(await freePort()) };
const service = launch({ after }, process.execPath, ['dist/lib/cli/main.js', 'dev'], { cwd, env });
await until(() => service.output.includes('curl'));
const stock = createClient({ url: `http://127.0.0.1:${env.PORT}` });
const counts = (sku) => stock.getItem(sku).then(({ available, held, sold }) => [available, held, sold]);

const ran = new Set();

/** Only the addresses change, and `npx`, which would take a second to find the same program. */
function asRunHere(block) {
  ran.add(block);
  return block
    .replaceAll(':3000', `:${env.PORT}`)
    .replaceAll('npx stocklock', 'node dist/lib/cli/main.js')
    .replace('redis://localhost', urls.STOCKLOCK_REDIS_URL)
    .replace('mysql://user:password@localhost/shop', urls.STOCKLOCK_MYSQL_URL);
}

const runAll = (blocks) => runShell(blocks.map(asRunHere).join('\n'), { cwd, env });
const runPage = (page) => runAll(blocksOf(page, 'sh').filter((block) => !block.includes('npm run deploy')));

let samples = 0;
function sampleFile(page, text, more = '') {
  const file = join(cwd, `sample-${++samples}.ts`);
  writeFileSync(file, `${asRunHere(blockOf(page, text, 'ts'))}${more}`);
  return file;
}

/** Returns what it printed, and then the value of `expression`. */
async function runSample(page, text, expression = "''") {
  const { stdout, stderr } = await node(
    sampleFile(page, text, `console.log(${expression}); process.exit();`),
    [],
    { cwd },
  );
  assert.equal(stderr, '');
  return stdout.trim();
}

test("the README's commands and samples", async () => {
  assert.match(await runAll([blockOf('README.md', 'curl')]), /"remaining":99/);
  await runSample('README.md', 'createClient');
  assert.deepEqual(await counts('mask'), [98, 0, 2]);
  const request = "await handler({ pathParameters: { id: '1' } } as never, {} as never)";
  assert.match(await runSample('README.md', 'middy', request), /This is turn \d+/);
  assert.match(await runAll([blockOf('README.md', '--url')]), /sold +200\n +refused +100/);
});

test('the drop', async () => {
  assert.doesNotMatch(await runPage('docs/drop.md'), /"code"/);
  assert.deepEqual(await counts('sneaker-42'), [249, 0, 1]);
});

test('the CSV commands', async () => {
  await runPage('docs/csv.md');
  assert.match(readFileSync(join(cwd, 'stock.csv'), 'utf8'), /^sneaker-42,249,0,1/m);
});

test('the runbook', async () => {
  const output = await runPage('docs/runbook.md');
  assert.doesNotMatch(output, /"code"/);
  for (const sign of [/"status":"ok"/, /"paused":true/, /"locks":/, /"entries":/]) assert.match(output, sign);
  assert.deepEqual(await counts('sneaker-42'), [249, 0, 1]);
  assert.ok((await stock.listInventories()).inventories.every(({ name }) => name !== 'trial'));
});

test('the samples for Node, the feed and the lock', async (t) => {
  assert.match(await runSample('docs/node.md', 'createClient'), /^cap 4$/m);
  assert.equal(await runSample('docs/node.md', 'createStock', "(await stock.getItem('cap')).sold"), '1');
  assert.equal(await runSample('docs/node.md', 'memoryStock', "(await stock.getItem('cap')).available"), '1');
  assert.equal(await runSample('docs/lock.md', 'grouped'), '[ 2, 4 ]');

  const follower = launch(t, process.execPath, [sampleFile('docs/feed.md', 'events')], { cwd });
  await until(() => follower.output.includes('order.returned'));
  const conformance = sampleFile('docs/lock.md', 'lockConformance');
  const { code, stdout } = await node('--test-name-pattern=fence', ['--test-reporter=tap', conformance], {
    cwd,
  });
  assert.deepEqual([code, /# pass [1-9]/.test(stdout)], [0, true]);
});

test('the samples compile', async () => {
  const compilerOptions = {
    strict: true,
    module: 'nodenext',
    target: 'esnext',
    noEmit: true,
    skipLibCheck: true,
    types: ['node'],
  };
  writeFileSync(join(cwd, 'tsconfig.json'), JSON.stringify({ compilerOptions, include: ['sample-*.ts'] }));
  assert.equal((await node(join(ROOT, 'node_modules/.bin/tsc'), [], { cwd })).stdout, '');
});

test("the Dockerfile's prune leaves no compiler in the image", async () => {
  const flags = readFileSync(join(ROOT, 'Dockerfile'), 'utf8')
    .match(/npm prune (.*)/)[1]
    .split(' ');
  const folder = lab.path('image');
  for (const file of ['package.json', 'package-lock.json']) cpSync(join(ROOT, file), join(folder, file));
  const { stdout } = await exec('npm', ['ci', '--dry-run', '--offline', '--loglevel=notice', ...flags], {
    cwd: folder,
  });
  assert.match(stdout, /^add mysql2 /m);
  assert.doesNotMatch(stdout, /typescript/);
});

test('no block of commands or code is left out', () => {
  const tests = globSync('test/**/*.test.ts', { cwd: ROOT }).map((file) =>
    readFileSync(join(ROOT, file), 'utf8'),
  );
  const named = [...tests.join().matchAll(/(?:runBlock|blockOf)\(\s*'(.+?)',\s*'(.+?)'/g)];
  // cli/start.test.ts runs the first, .ci/run the second, and the third needs a Docker engine.
  const elsewhere = /^(npm install && npm start|npm install && npm test|docker build)/;
  for (const page of PAGES) {
    for (const block of ['sh', 'ts', 'sql', 'redis'].flatMap((language) => blocksOf(page, language))) {
      const isNamed = named.some(([, inPage, text]) => inPage === page && block.includes(text));
      assert.ok(ran.has(block) || isNamed || elsewhere.test(block), `${page}: ${block}`);
    }
  }
});

test('every link leads to a file, and to a heading that is there', () => {
  const anchorOf = (heading) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, '')
      .replaceAll(' ', '-');
  for (const page of [...PAGES, 'CHANGELOG.md']) {
    for (const [link, file, anchor] of readFileSync(join(ROOT, page), 'utf8').matchAll(
      /\]\((?!http)([^)#]*)#?([^)]*)\)/g,
    )) {
      const [target] = globSync(file ? join(ROOT, dirname(page), file) : join(ROOT, page));
      assert.ok(target, `${page}: ${link}`);
      const headings = anchor ? readFileSync(target, 'utf8').match(/(?<=^#+ ).*/gm) : [''];
      assert.ok(headings.map(anchorOf).includes(anchor), `${page}: ${link}`);
    }
  }
});
