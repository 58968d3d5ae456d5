import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { connect } from 'node:net';
import { text } from 'node:stream/consumers';
import { test } from 'node:test';
import { createClient } from '../../lib/http/client.ts';
import { KEYS } from '../../loadtest/client.ts';
import { Random } from '../../loadtest/random.ts';
import { host, lines } from '../support/http.ts';
import { times } from '../support/world.ts';

const service = await host();

/** A gateway in front of the service. `act(forward, response, request)` decides what becomes of each request. */
async function gateway(t, act, options = {}) {
  const { inventory, counts } = await service.shop({ cap: 1000 });
  const requests = [];
  const server = createServer(async (request, response) => {
    requests.push({ atMs: performance.now(), key: request.headers['idempotency-key'], url: request.url });
    const { method, url, headers } = request;
    const body = (await text(request)) || undefined;
    const forward = () =>
      fetch(`http://127.0.0.1:${service.port}${url.replace('/prod', '')}`, { method, headers, body });
    const answer = await act(forward, response, requests.length);
    if (answer instanceof Response) {
      response
        .writeHead(answer.status, { 'content-type': answer.headers.get('content-type') })
        .end(await answer.text());
    }
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  t.after(() => server.close().closeAllConnections());
  const url = `http://127.0.0.1:${server.address().port}/prod/`;
  return {
    stock: createClient({ url, key: KEYS.STOCKLOCK_ADMIN_KEY, inventory, ...options }),
    counts,
    requests,
  };
}

const problem = (response, status, code, headers) =>
  response
    .writeHead(status, { 'content-type': 'application/problem+json', ...headers })
    .end(JSON.stringify({ status, code, detail: code }));

test('through a gateway that drops a third of the replies and makes up errors, 1,000 orders sell exactly 1,000', async (t) => {
  const random = new Random('gateway');
  const { stock, counts, requests } = await gateway(
    t,
    async (forward, response) => {
      if (random.oneIn(10))
        return response.writeHead(random.pick([429, 502, 503])).end('{"message":"Try later"}');
      const answer = await forward();
      if (random.oneIn(3)) return response.destroy();
      return random.oneIn(6)
        ? response.writeHead(random.pick([500, 502, 503, 504])).end('<h1>Error</h1>')
        : answer;
    },
    { deadlineMs: 120_000 },
  );
  const orders = (
    await Promise.all(
      times(200, async () => Array.fromAsync(times(5, String), () => stock.deduct(lines('cap')))),
    )
  ).flat();
  assert.deepEqual([new Set(orders.map(({ id }) => id)).size, await counts('cap')], [1000, '0/0/1000']);
  assert.deepEqual([new Set(requests.map(({ key }) => key)).size, requests.length > 1500], [1000, true]);
});

test("a gateway's 503 leaves the outcome unknown, and the error's key then gets the order", async (t) => {
  let isBroken = true;
  const act = async (forward, response) => {
    const answer = await forward();
    return isBroken ? response.writeHead(503).end('{"message":"Service Unavailable"}') : answer;
  };
  const { stock, counts } = await gateway(t, act, { deadlineMs: 1500 });
  const { code, idempotencyKey } = await stock.deduct(lines('cap')).catch((error) => error);
  assert.equal(code, 'outcome-unknown');
  await assert.rejects(stock.getItem('cap'), { code: 'unavailable' });
  isBroken = false;
  assert.deepEqual(
    [(await stock.deduct(lines('cap'), { idempotencyKey })).lines[0].remaining, await counts('cap')],
    [999, '999/0/1'],
  );
});

test('it says that nothing changed only if every attempt said so', async (t) => {
  const endingOf = async (act) =>
    (await (await gateway(t, act, { deadlineMs: 1500 })).stock.deduct(lines('cap')).catch((error) => error))
      .code;
  const droppedThen = (status, code) => (_, response, count) =>
    count === 1 ? response.destroy() : problem(response, status, code);
  assert.deepEqual(
    await Promise.all([
      endingOf((_, response) => problem(response, 503, 'busy')),
      endingOf((_, response) => problem(response, 401, 'unauthorized')),
      endingOf(droppedThen(409, 'insufficient-stock')),
      endingOf(droppedThen(503, 'busy')),
      endingOf(droppedThen(404, 'unknown-item')),
      endingOf(droppedThen(401, 'unauthorized')),
      endingOf((_, response) => problem(response, 500, 'internal')),
      endingOf((_, response) => response.writeHead(200).end('<h1>Welcome</h1>')),
      endingOf((_, response) => response.writeHead(302, { location: '/' }).end()),
    ]),
    ['busy', 'unauthorized', 'insufficient-stock', ...Array(6).fill('outcome-unknown')],
  );
  // Nobody listens at the near end of a connection, and no other test can start to.
  const socket = connect(service.port, '127.0.0.1');
  t.after(() => socket.destroy());
  await once(socket, 'connect');
  const nobody = createClient({ url: `http://127.0.0.1:${socket.localPort}`, deadlineMs: 1000 });
  await assert.rejects(nobody.deduct(lines('cap')), { code: 'unavailable' });
});

test('it waits as long as Retry-After says, and gives up at once if that is past its deadline', async (t) => {
  const told = (retryAfter) =>
    gateway(t, (forward, response, count) =>
      count > 1 ? forward() : problem(response, 503, 'busy', { 'retry-after': retryAfter() }),
    );
  for (const retryAfter of [() => '1', () => new Date(Date.now() + 2100).toUTCString()]) {
    const { stock, requests } = await told(retryAfter);
    await stock.deduct(lines('cap'));
    assert.ok(requests[1].atMs - requests[0].atMs >= 1000);
  }
  const { stock, requests } = await told(() => '3600');
  await assert.rejects(stock.deduct(lines('cap')), { code: 'busy' });
  assert.equal(requests.length, 1);
});

test('an attempt that hangs is made again, and a signal ends the call with its key', async (t) => {
  const hanging = await gateway(t, (forward, _, count) => count > 1 && forward(), { attemptTimeoutMs: 1000 });
  assert.equal((await hanging.stock.deduct(lines('cap'))).status, 'confirmed');
  const caller = new AbortController();
  const { stock, requests } = await gateway(t, () => caller.abort('enough'));
  const error = await stock.deduct(lines('cap'), { signal: caller.signal }).catch((thrown) => thrown);
  assert.deepEqual(
    [error.code, error.cause, error.idempotencyKey],
    ['outcome-unknown', 'enough', requests[0].key],
  );
});

test('no text that a gateway could split is put in a path', async (t) => {
  const { stock, requests } = await gateway(t, (forward) => forward());
  await stock.setItem('cap?x/y', { available: 1 });
  assert.match(requests[0].url, /^\/prod\/items\/-\?.*sku=cap%3Fx%2Fy$/);
});

test('wrong options are named at once', () => {
  for (const options of [
    {},
    { url: 'localhost:3000' },
    { url: 'http://a', key: 'a b' },
    { url: 'http://a', retries: 1 },
  ])
    assert.throws(() => createClient(options), { name: 'TypeError', message: /^Option "(url|key|retries)"/ });
});
