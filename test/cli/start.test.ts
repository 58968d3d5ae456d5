import assert from 'node:assert/strict';
import { once } from 'node:events';
import { existsSync, readFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { test } from 'node:test';
import { createClient } from '../../lib/http/client.ts';
import { freePort } from '../../lib/local/servers.ts';
import { NO_AWS } from '../../scripts/offline.ts';
import { copyOfCheckout } from '../support/checkout.ts';
import { CLI, exec, launch, node } from '../support/commands.ts';
import { until } from '../support/world.ts';

const cwd = copyOfCheckout();
const env = { PORT: String(await freePort()), LAMBDA_PORT: String(await freePort()) };

const isRefused = (port) =>
  fetch(`http://127.0.0.1:${port}`).then(
    () => false,
    ({ cause }) => cause.code === 'ECONNREFUSED',
  );

test('npm start sells a mask by its printed line, reaps on schedule, keeps its data, and leaves nothing running', async (t) => {
  for (const remaining of [99, 98]) {
    const running = launch(t, 'npm', ['start'], { cwd, env });
    const [curlLine] = await until(() => running.output.match(/curl .*\n/), 90_000);
    assert.equal(JSON.parse((await exec('sh', ['-c', curlLine])).stdout).lines[0].remaining, remaining);
    const databaseUrls = Object.values(JSON.parse(readFileSync(join(cwd, '.stocklock/running.json'))).env);

    if (remaining === 99) {
      const statusFrom = async (origin) =>
        (await fetch(`http://127.0.0.1:${env.PORT}/items`, { headers: { origin } })).status;
      assert.deepEqual(
        [await statusFrom('https://localhost.example'), await statusFrom('http://localhost:5173')],
        [403, 200],
      );
      assert.match((await node(CLI, ['export'], { cwd })).stdout, /^mask,99,0,1/m);
      assert.equal(JSON.parse((await exec('npm', ['run', '-s', 'reap'], { cwd, env })).stdout).done, true);
      await until(() => running.output.includes('Successfully invoked scheduled function: [reap]'), 90_000);
    }

    await running.pressCtrlC();
    for (const port of [env.PORT, env.LAMBDA_PORT, ...databaseUrls.map((url) => new URL(url).port)])
      assert.ok(await isRefused(port));
  }
});

test('`serverless offline start` alone starts the databases, sells a mask, and stops them', async (t) => {
  const args = [
    'serverless',
    'offline',
    'start',
    `--httpPort=${env.PORT}`,
    `--lambdaPort=${env.LAMBDA_PORT}`,
  ];
  const nowhere = { ...NO_AWS, AWS_ENDPOINT_URL: `http://127.0.0.1:${env.LAMBDA_PORT}` };
  const running = launch(t, 'npx', args, { cwd, env: nowhere });
  await until(() => running.output.includes('Server ready'), 90_000);
  const stock = createClient({ url: `http://127.0.0.1:${env.PORT}` });
  assert.equal((await stock.deduct({ lines: [{ sku: 'mask', quantity: 1 }] })).status, 'confirmed');
  await running.pressCtrlC();
  assert.equal(existsSync(join(cwd, '.stocklock/running.json')), false);
});

test('a taken port is named before anything starts', async () => {
  const squatter = createServer().listen(env.LAMBDA_PORT, '127.0.0.1');
  await once(squatter, 'listening');
  const { code, stderr } = await node('scripts/start.ts', [], { cwd, env });
  squatter.close();
  assert.deepEqual(
    [code, stderr],
    [2, `LAMBDA_PORT: port ${env.LAMBDA_PORT} is already in use; free it or choose another\n`],
  );
});
