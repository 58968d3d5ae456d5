import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, openSync } from 'node:fs';
import { describe, test } from 'node:test';
import { Pool } from 'undici';
import { freePort } from '../../lib/local/servers.ts';
import { KEYS } from '../../loadtest/client.ts';
import { probeHost } from '../../scripts/offline.ts';
import { CLI } from '../support/commands.ts';
import { host, lines, verdict } from '../support/http.ts';
import { countBy, lab, times, unique, until, urls } from '../support/world.ts';

// Requests that are odd in their bytes, their method or their origin, on both hosts.

const served = await host();
const offline = await lab.offline(urls);
const authorization = `Bearer ${KEYS.STOCKLOCK_ADMIN_KEY}`;

async function raw(port, request, { headers, body } = {}) {
  const [method, path] = request.split(' ');
  const pool = new Pool(`http://127.0.0.1:${port}`);
  const response = await pool.request({ method, path, body, headers: { authorization, ...headers } });
  const text = await response.body.text().finally(() => pool.close());
  return { status: response.statusCode, headers: response.headers, body: text && JSON.parse(text) };
}

for (const [name, { port }] of Object.entries({ serve: served, 'serverless-offline': offline })) {
  describe(name, () => {
    test('text that is not UTF-8 is refused, in the query and in the body', async () => {
      const body = '{"available":1}';
      assert.equal(verdict(await raw(port, 'PUT /items/-?sku=caf%E9', { body })), '400 invalid-request');
      assert.equal(
        verdict(await raw(port, 'PUT /items/a?inventory=caf%E9', { body })),
        '400 invalid-request',
      );
      const order = Buffer.from(JSON.stringify({ ...lines('a'), customer: 'café' }), 'latin1');
      const headers = { 'content-type': 'application/json' };
      assert.match((await raw(port, 'POST /deduct-stock', { body: order, headers })).body.detail, /UTF-8/);
    });

    test('an idempotency key may be in any script', async () => {
      const { inventory } = await served.shop({ a: 5 });
      const buy = (key) =>
        raw(port, `POST /deduct-stock?inventory=${inventory}`, {
          body: JSON.stringify(lines('a')),
          headers: { 'idempotency-key': Buffer.from(key).toString('latin1') },
        });
      const answers = [
        await buy('注文-1'),
        await buy('注文-1'),
        await buy('注文-2'),
        await buy('注'.repeat(255)),
      ];
      assert.deepEqual(
        answers.map(({ body }) => body.lines?.[0].remaining),
        [4, 4, 3, 2],
      );
    });

    test('a query with thousands of parameters is refused unread', async () => {
      for (const query of ['a&'.repeat(7000), times(2500, (n) => `${n.toString(36)}&`).join('')])
        assert.match((await raw(port, `GET /health?${query}`)).body.detail, /^query: has more than/);
    });

    test('HEAD is GET without the body, and a wrong method is told the right ones', async () => {
      const head = await raw(port, 'HEAD /health');
      assert.deepEqual([head.status, head.body], [200, '']);
      const wrong = await raw(port, 'GET /deduct-stock');
      assert.deepEqual([verdict(wrong), wrong.headers.allow], ['405 method-not-allowed', 'POST']);
      assert.equal((await raw(port, 'POST /items/a')).headers.allow, 'DELETE, GET, HEAD, PATCH, PUT');
      assert.equal(verdict(await raw(port, 'GET /nowhere')), '404 unknown-route');
    });

    test('null clears a pause, and an unknown item names the inventory', async () => {
      const { inventory } = await served.shop({ a: 5 });
      const patch = (paused) =>
        raw(port, `PATCH /items/a?inventory=${inventory}`, { body: JSON.stringify({ paused }) });
      assert.deepEqual([(await patch(true)).body.paused, (await patch(null)).body.paused], [true, false]);
      for (const [request, body] of [['GET /items/a'], ['POST /deduct-stock', JSON.stringify(lines('a'))]])
        assert.match(
          (await raw(port, `${request}?inventory=typo`, { body })).body.detail,
          /inventory "typo"/,
        );
    });
  });
}

test("a foreign page cannot invoke a function through serverless-offline's invoke port", async () => {
  const invoke = (headers) =>
    raw(offline.lambdaPort, 'POST /2015-03-31/functions/stocklock-dev-reap/invocations', {
      headers,
      body: '{}',
    });
  assert.equal((await invoke({})).body.done, true);
  for (const headers of [{ origin: 'https://shop.example' }, { origin: 'null' }, { host: 'shop.example' }])
    assert.equal((await invoke(headers)).status, 403);
});

for (const log of ['a full disk', 'a pipe that nobody reads', 'a closed pipe']) {
  const skip = log === 'a full disk' && !existsSync('/dev/full');
  test(`sales go on and SIGTERM works when the log is ${log}`, { skip }, async (t) => {
    const { inventory } = await served.shop({ a: 5000 });
    const port = await freePort();
    const child = spawn(process.execPath, [CLI, 'serve', '--host', '127.0.0.1'], {
      env: { ...urls, ...KEYS, PORT: port },
      stdio: ['ignore', log === 'a full disk' ? openSync('/dev/full', 'w') : 'pipe', 'ignore'],
    });
    t.after(() => child.kill('SIGKILL'));
    await until(() =>
      probeHost(port).then(
        () => true,
        () => false,
      ),
    );
    if (log === 'a closed pipe') child.stdout.destroy();
    const buy = async () => {
      const response = await fetch(`http://127.0.0.1:${port}/deduct-stock?inventory=${inventory}`, {
        method: 'POST',
        headers: { authorization, 'idempotency-key': unique() },
        body: JSON.stringify(lines('a')),
        signal: AbortSignal.timeout(20_000),
      });
      await response.text();
      return response.status;
    };
    for (let round = 0; round < 20; round++)
      assert.deepEqual(countBy(await Promise.all(times(100, buy))), { 201: 100 });
    child.kill('SIGTERM');
    assert.deepEqual(await once(child, 'exit'), [0, null]);
  });
}
