import assert from 'node:assert/strict';
import { test } from 'node:test';
import { exec, node } from './support/commands.ts';
import { blockOf } from './support/manual.ts';

const [safeLine, naiveLine] = blockOf('README.md', 'process-lock').trim().split('\n');

async function loadtest(commandLine) {
  const { code, stdout } = await exec('sh', ['-c', commandLine]);
  return {
    code,
    ...Object.fromEntries(
      [...stdout.matchAll(/^ {2}(\w+) +(\d+)$/gm)].map(([, name, value]) => [name, Number(value)]),
    ),
  };
}

for (const [strategy, line] of Object.entries({
  'redis-lock': safeLine,
  'mysql-lock': 'npm run loadtest -- --strategy mysql-lock',
})) {
  test(`2,000 buyers on two instances get exactly 200, in far fewer commits (${strategy})`, async () => {
    const { commits, ...totals } = await loadtest(line);
    assert.deepEqual(totals, { code: 0, sold: 200, refused: 1800, oversold: 0 });
    assert.ok(commits < 1000, `${commits} commits`);
  });
}

for (const strategy of ['no-lock', 'process-lock']) {
  test(`the same race oversells with ${strategy}`, async () => {
    const { code, oversold } = await loadtest(naiveLine.replace('process-lock', strategy));
    assert.deepEqual([code, oversold > 0], [1, true]);
  });
}

test('every contender of the benchmark sells exactly the stock that there is', async () => {
  const { stdout, stderr } = await node(
    'loadtest/bench/main.ts',
    '--workload run-out --instances 4 --json'.split(' '),
  );
  assert.equal(stderr, '');
  const results = JSON.parse(stdout);
  assert.deepEqual(Object.keys(results[0]), ['contender', 'perSecond', 'p50Ms', 'p99Ms', 'seconds', 'exact']);
  assert.deepEqual(
    results.filter(({ exact, p50Ms }) => !exact || !(p50Ms > 0)),
    [],
  );
});
