import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Ajv2020 } from 'ajv/dist/2020.js';
import { allRoutes } from '../../lib/http/routes.ts';
import { KEYS } from '../../loadtest/client.ts';
import { countBy, times, unique } from './world.ts';

const lines = (sku, quantity = 1) => ({ lines: [{ sku, quantity }] });
const bearer = (key) => ({ authorization: `Bearer ${key}` });

/** The HTTP API as its users see it. Every response is also checked against the host's own OpenAPI document. */
export function httpContract(port) {
  const origin = `http://127.0.0.1:${port}`;
  const ajv = new Ajv2020({ validateFormats: false });
  const succeeded = new Set();
  let document = null;

  async function checkAgainstOpenApi(method, path, { status, headers, body }) {
    document ??= await (await fetch(`${origin}/openapi.json`)).json();
    const template = Object.keys(document.paths).find((each) =>
      new RegExp(`^${each.replace(/{\w+}/, '[^/]+')}$`).test(path),
    );
    const operation = document.paths[template]?.[method.toLowerCase()];
    if (!operation) return;
    const { $ref } = operation.responses[status].content[headers.get('content-type').split(';')[0]].schema;
    assert.ok(ajv.validate(document.components.schemas[$ref.split('/').at(-1)], body), ajv.errorsText());
    if (status < 300) succeeded.add(`${method} ${template}`);
  }

  /** A client of an inventory of its own. */
  function client() {
    const inventory = unique();
    return async (request, body, headers = {}) => {
      const [method, target] = request.split(' ');
      const url = new URL(target, origin);
      url.searchParams.set('inventory', inventory);
      const response = await fetch(url, {
        method,
        headers: { ...bearer(KEYS.STOCKLOCK_ADMIN_KEY), 'content-type': 'application/json', ...headers },
        body: typeof body === 'string' ? body : JSON.stringify(body),
      });
      const answer = { status: response.status, headers: response.headers, body: await response.json() };
      await checkAgainstOpenApi(method, url.pathname, answer);
      return answer;
    };
  }

  async function stocked(available) {
    const call = client();
    assert.equal((await call('PUT /items/mask', { available })).status, 201);
    return call;
  }

  const problem = ({ status, body }) => `${status} ${body.code}`;

  test('a sale answers with its order, which can be read back', async () => {
    const call = await stocked(5);
    const { status, body } = await call('POST /deduct-stock', {
      lines: [...lines('mask').lines, ...lines('mask').lines],
    });
    assert.deepEqual(
      [status, body.status, body.lines],
      [201, 'confirmed', [{ sku: 'mask', quantity: 2, remaining: 3 }]],
    );
    assert.deepEqual((await call(`GET /orders/${body.id}`)).body, body);
    const short = await call('POST /deduct-stock', lines('mask', 4));
    assert.deepEqual(
      [problem(short), short.body.lines],
      ['409 insufficient-stock', [{ sku: 'mask', requested: 4, available: 3 }]],
    );
    assert.equal(problem(await client()(`GET /orders/${body.id}`)), '404 unknown-order');
  });

  test('a hold is extended, counted around, shown on a page and found by its reference', async () => {
    const call = await stocked(5);
    const choice = { lines: [{ anyOf: ['mask'], quantity: 2 }], reference: 'cart 1' };
    const { id } = (await call('POST /holds', choice)).body;
    const extended = await call(`PATCH /orders/${id}`, { ttlSeconds: 900 });
    assert.equal((await call('POST /items/mask/counts', { onHand: 3 })).body.available, 1);
    assert.deepEqual((await call('GET /availability?sku=mask&sku=a,b')).body, {
      items: [{ sku: 'mask', sellable: 1, onSale: true }],
      unknown: ['a,b'],
    });
    assert.deepEqual((await call('GET /orders?reference=cart%201')).body.orders, [extended.body]);
    for (const request of ['GET /availability', 'GET /orders?status=paid'])
      assert.equal(problem(await call(request)), '400 invalid-request');
  });

  test('an item is deleted and made again, which the feed shows', async () => {
    const call = await stocked(5);
    assert.equal((await call('DELETE /items/mask')).status, 200);
    assert.equal((await call('PUT /items/mask', { available: 1 })).status, 201);
    const { events } = (await call('GET /events')).body;
    assert.deepEqual(
      events.map(({ type }) => type),
      ['item.changed', 'item.deleted', 'item.changed'],
    );
    assert.deepEqual((await call('GET /activity')).body.events, events);
    assert.equal(problem(await call('GET /events?after=9-9')), '410 cursor-expired');
    assert.equal((await call('GET /inventories?limit=1')).body.inventories.length, 1);
  });

  test('120 concurrent buyers of 4 get exactly 4', async () => {
    const call = await stocked(4);
    const answers = await Promise.all(times(120, () => call('POST /deduct-stock', lines('mask'))));
    assert.deepEqual(countBy(answers.map(({ status }) => status)), { 201: 4, 409: 116 });
  });

  test('a hold is confirmed, partly returned and cancelled, and the ledger tells the story in pages', async () => {
    const call = await stocked(5);
    const { body: hold } = await call('POST /holds', lines('mask', 3));
    assert.equal(Date.parse(hold.expiresAt) - Date.parse(hold.createdAt), 600_000);
    assert.equal(
      problem(await call(`POST /orders/${hold.id}/returns`, lines('mask'))),
      '409 invalid-transition',
    );
    for (const _ of [1, 2])
      assert.equal((await call(`POST /orders/${hold.id}/confirm`)).body.status, 'confirmed');
    assert.equal((await call(`POST /orders/${hold.id}/returns`, lines('mask'))).body.lines[0].returned, 1);
    assert.equal(
      problem(await call(`POST /orders/${hold.id}/returns`, lines('mask', 3))),
      '409 invalid-transition',
    );
    for (const _ of [1, 2])
      assert.equal(
        (await call(`POST /orders/${hold.id}/cancel`, { from: 'confirmed' })).body.status,
        'cancelled',
      );
    assert.equal(problem(await call(`POST /orders/${hold.id}/confirm`)), '409 invalid-transition');

    const first = (await call('GET /items/mask/ledger?limit=3')).body;
    const second = (await call(`GET /items/mask/ledger?limit=3&cursor=${first.nextCursor}`)).body;
    const story = [...first.entries, ...second.entries].map(
      ({ type, availableDelta }) => `${type} ${availableDelta}`,
    );
    assert.deepEqual(
      [story, second.nextCursor],
      [['set 5', 'hold -3', 'confirm 0', 'return 1', 'cancel 2'], null],
    );
  });

  test('stock is overwritten only at its version, and never adjusted below zero', async () => {
    const call = await stocked(5);
    assert.equal(problem(await call('PUT /items/mask', { available: 9 })), '409 version-conflict');
    assert.equal((await call('PUT /items/mask', { available: 9, expectedVersion: 1 })).status, 200);
    assert.equal(
      problem(await call('POST /items/mask/adjustments', { delta: -10 })),
      '409 insufficient-stock',
    );
    assert.equal(
      (await call('POST /items/mask/adjustments', { delta: -9, reason: 'flood' })).body.available,
      0,
    );
  });

  test('the window and the pause come before the limit, and the limit before the stock', async () => {
    const call = await stocked(1);
    const buyTwo = async () =>
      problem(await call('POST /deduct-stock', { ...lines('mask', 2), customer: 'ann' }));
    await call('PATCH /items/mask', { limitPerCustomer: 1, paused: true });
    assert.equal(await buyTwo(), '409 not-on-sale');
    const { body } = await call('PATCH /items/mask', {
      paused: false,
      saleStartsAt: '2999-01-01T01:00:00+01:00',
    });
    assert.deepEqual([body.saleStartsAt, await buyTwo()], ['2999-01-01T00:00:00.000Z', '409 not-on-sale']);
    assert.equal(
      problem(await call('PATCH /items/mask', { saleEndsAt: '2020-01-01T00:00:00Z' })),
      '400 invalid-request',
    );
    await call('PATCH /items/mask', { saleStartsAt: null, saleEndsAt: '2020-01-01T00:00:00Z' });
    assert.equal(await buyTwo(), '409 not-on-sale');
    await call('PATCH /items/mask', { saleEndsAt: null });
    assert.equal(await buyTwo(), '409 limit-exceeded');
    assert.match((await call('POST /deduct-stock', lines('mask'))).body.detail, /^customer/);
    await call('PATCH /items/mask', { limitPerCustomer: null });
    assert.equal(await buyTwo(), '409 insufficient-stock');
  });

  test('an idempotency key replays successes and 409s, per role, and refuses another request', async () => {
    const call = await stocked(2);
    const key = (value, more) => ({ 'idempotency-key': value, ...more });
    const first = await call('POST /deduct-stock', lines('mask'), key('k'));
    const again = await call(
      'POST /deduct-stock',
      '{ "lines": [{ "quantity": 1, "sku": "mask" }] }',
      key('"k"'),
    );
    assert.deepEqual([again.status, again.body], [201, first.body]);
    assert.deepEqual(
      [first, again].map(({ headers }) => headers.get('idempotent-replayed')),
      [null, 'true'],
    );
    assert.equal(
      problem(await call('POST /deduct-stock', lines('mask', 2), key('k'))),
      '422 idempotency-mismatch',
    );
    assert.equal(problem(await call('POST /holds', lines('mask'), key('k'))), '422 idempotency-mismatch');
    const otherRole = await call(
      'POST /deduct-stock',
      lines('mask'),
      key('k', bearer(KEYS.STOCKLOCK_CHECKOUT_KEY)),
    );
    assert.notEqual(otherRole.body.id, first.body.id);

    await call('POST /deduct-stock', lines('mask'), key('refused'));
    await call('POST /items/mask/adjustments', { delta: 1 });
    assert.equal(
      problem(await call('POST /deduct-stock', lines('mask'), key('refused'))),
      '409 insufficient-stock',
    );
    assert.equal(problem(await call('POST /deduct-stock', lines('typo'), key('fixed'))), '404 unknown-item');
    assert.equal((await call('POST /deduct-stock', lines('mask'), key('fixed'))).status, 201);
  });

  test('bad input gets a problem that names the cause, and changes nothing', async () => {
    const call = await stocked(5);
    const cases = [
      ['POST /deduct-stock', '{"lines": [', 400, /^body: is not valid JSON/],
      ['POST /deduct-stock', undefined, 400, /^body: is required/],
      ['POST /deduct-stock', '7', 400, /^body: must be a JSON object/],
      ['POST /deduct-stock', { ...lines('mask'), coupon: 1 }, 400, /^coupon: is not a known field/],
      ['POST /deduct-stock', '{"lines":[{"sku":"mask","quantity":1}],"__proto__":{}}', 400, /^__proto__/],
      ['POST /deduct-stock', {}, 400, /^lines: is required/],
      ['POST /deduct-stock', { lines: [] }, 400, /^lines: must have at least/],
      [
        'POST /deduct-stock',
        { lines: times(101, () => lines('mask').lines[0]) },
        400,
        /^lines: must have at most 100/,
      ],
      ...[0, -1, 1.5, '1', null, 1e21].map((quantity) => [
        'POST /deduct-stock',
        lines('mask', quantity),
        400,
        /^lines\[0]\.quantity/,
      ]),
      ...['', '.', '..', 7, 'x'.repeat(256), 'a\0', '\ud800'].map((sku) => [
        'POST /deduct-stock',
        lines(sku),
        400,
        /^lines\[0]\.sku/,
      ]),
      ['POST /deduct-stock', { lines: [...lines('mask').lines, ...lines('ghost').lines] }, 404, /ghost/],
      ['POST /deduct-stock', { ...lines('mask'), customer: 'x'.repeat(70_000) }, 413, /^body/],
      ['POST /deduct-stock?inventroy=main', lines('mask'), 400, /^inventroy/],
      ['POST /holds', { ...lines('mask'), ttlSeconds: 86_401 }, 400, /^ttlSeconds/],
      ['PATCH /items/mask', {}, 400, /^body/],
      ['PATCH /items/mask', { saleStartsAt: '2027-02-30T00:00:00Z' }, 400, /^saleStartsAt/],
      ['PATCH /items/mask', { saleStartsAt: '2027-02-01 09:00' }, 400, /^saleStartsAt/],
      ['PUT /items/mask', { available: -1 }, 400, /^available/],
      ['PUT /items/-?sku=..', { available: 1 }, 400, /^sku/],
      ['GET /items?limit=1001', undefined, 400, /^limit/],
      ['GET /items?cursor=mask', undefined, 400, /^cursor/],
      ['DELETE /nowhere', undefined, 404, /^No route/],
    ];
    for (const [request, body, status, detail] of cases) {
      const answer = await call(request, body);
      assert.equal(answer.status, status, `${request} ${answer.body.detail}`);
      assert.match(answer.body.detail, detail);
    }
    const longKey = await call('POST /deduct-stock', lines('mask'), { 'idempotency-key': 'k'.repeat(256) });
    assert.match(longKey.body.detail, /^Idempotency-Key/);
    assert.equal((await call('GET /items/mask')).body.version, 1);
  });

  test('any text is a SKU on every route, in the path or in the query', async () => {
    const call = client();
    const skus = [
      'abc',
      'ABC',
      'abc ',
      'a/b',
      '50%',
      '%2F',
      'a b',
      `'"\\`,
      '{x}',
      '😀'.repeat(255),
      '__proto__',
      'a?b#c',
      '-',
      'é',
      'a+b;c',
    ];
    for (const [index, sku] of skus.entries()) {
      const encoded = encodeURIComponent(sku);
      assert.equal((await call(`PUT /items/${encoded}`, { available: index })).status, 201, sku);
      await call(`PATCH /items/${encoded}`, { limitPerCustomer: 5 });
      await call(`POST /items/${encoded}/adjustments`, { delta: 2, reason: sku });
      const { id } = (await call('POST /holds', { ...lines(sku), customer: sku })).body;
      await call(`POST /orders/${id}/confirm`);
      await call(`POST /orders/${id}/returns`, lines(sku));
      await call('POST /deduct-stock', { ...lines(sku, 2), customer: sku });
      const { body } = await call(`GET /items/${encoded}`);
      assert.deepEqual([body.sku, body.available, body.version], [sku, index, 7]);
      assert.equal((await call(`GET /items/-/ledger?sku=${encoded}`)).body.entries[2].reason, sku);
    }
    const listed = [];
    for (let query = ''; query !== '&cursor=null'; ) {
      const { body } = await call(`GET /items?limit=4${query}`);
      listed.push(...body.items.map(({ sku }) => sku));
      query = `&cursor=${body.nextCursor}`;
    }
    assert.deepEqual(
      listed,
      skus.toSorted((a, b) => Buffer.from(a).compare(Buffer.from(b))),
    );
  });

  test('each route asks for the key that it is declared with', async () => {
    const call = client();
    for (const route of allRoutes) {
      const statusWith = async (key) =>
        (await call(route.routeKey.replace(/{\w+}/, 'x'), undefined, bearer(key))).status;
      const [wrong, checkout] = [await statusWith('wrong'), await statusWith(KEYS.STOCKLOCK_CHECKOUT_KEY)];
      assert.deepEqual(
        [wrong === 401, checkout === 403, (await statusWith(KEYS.STOCKLOCK_READ_KEY)) === 403],
        [route.role !== null, route.role === 'admin', !route.routeKey.startsWith('GET')],
        route.routeKey,
      );
    }
    assert.equal((await fetch(`${origin}/items`)).headers.get('www-authenticate'), 'Bearer');
  });

  test('every route of the OpenAPI document has answered with a success that matches it', async () => {
    const call = client();
    assert.deepEqual((await call('GET /locks')).body, { locks: [] });
    assert.equal((await call('GET /health')).body.status, 'ok');
    assert.deepEqual([...succeeded].sort(), allRoutes.map(({ routeKey }) => routeKey).sort());
    const { schema } = document.paths['/deduct-stock'].post.requestBody.content['application/json'];
    assert.deepEqual(
      [lines('a'), lines('a', 0), lines('x'.repeat(256))].map((body) => ajv.validate(schema, body)),
      [true, false, false],
    );
  });
}
