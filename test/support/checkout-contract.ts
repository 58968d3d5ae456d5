import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';

const line = (sku, quantity = 1) => ({ sku, quantity });
const cart = (sku, quantity, more) => ({ lines: [line(sku, quantity)], ...more });
const refuses = (promise, code, message = /./) => assert.rejects(promise, { code, message });

/** The part of the `Stock` interface that changes holds, shares stock, counts it and finds orders. */
export function checkoutContract(open) {
  async function stocked(items) {
    const stock = open(randomUUID());
    for (const [sku, fields] of Object.entries(items))
      await stock.setItem(sku, typeof fields === 'number' ? { available: fields } : fields);
    const counts = async (...skus) =>
      (await Promise.all(skus.map((sku) => stock.getItem(sku))))
        .map(({ available, shortfall, held, sold }) => `${available - shortfall}/${held}/${sold}`)
        .join(' ');
    return [stock, counts];
  }

  test('a hold is changed in one step, and a refusal leaves it as it was', async () => {
    const drop = { takes: [line('drop')], available: 2 };
    const [stock, counts] = await stocked({
      drop: { unlimited: true, limitPerCustomer: 2 },
      s: drop,
      m: drop,
    });
    const { id, createdAt } = await stock.hold(cart('s', 2, { customer: 'ann' }));
    assert.deepEqual((await stock.amend(id, cart('m', 2))).lines, [{ sku: 'm', quantity: 2, remaining: 0 }]);
    await refuses(stock.amend(id, { lines: [line('m', 2), line('s')] }), 'limit-exceeded');
    await refuses(stock.amend(id, cart('xl')), 'unknown-item', /"xl"/);
    assert.equal(await counts('s', 'm', 'drop'), '2/0/0 0/2/0 0/2/0');

    await stock.configureItem('drop', { paused: true });
    await refuses(stock.amend(id, cart('s')), 'not-on-sale', /"drop" is paused/);
    const { expiresAt } = await stock.amend(id, cart('m', 1, { ttlSeconds: 86_400 }));
    assert.equal(Date.parse(expiresAt) - Date.parse(createdAt), 86_400_000);
    await stock.confirm(id);
    await refuses(stock.amend(id, { ttlSeconds: 5 }), 'invalid-transition', /is confirmed/);
    assert.equal(await counts('s', 'm', 'drop'), '2/0/0 1/0/1 0/0/1');
  });

  test('expired holds count as available, and are taken again only while there is stock', async () => {
    const odd = 'a,b +&';
    const [stock, counts] = await stocked({
      pool: 4,
      [odd]: { unlimited: true, takes: [line('pool', 2)] },
      free: { unlimited: true, paused: true },
    });
    const [first, second] = await Promise.all([1, 2].map(() => stock.hold(cart(odd, 1, { ttlSeconds: 1 }))));
    await sleep(1050);
    assert.deepEqual(await stock.availability({ sku: [odd, 'gone', 'free'] }), {
      items: [
        { sku: odd, sellable: 2, onSale: true },
        { sku: 'free', sellable: null, onSale: false },
      ],
      unknown: ['gone'],
    });
    assert.equal((await stock.findOrders({ status: 'expired' })).orders.length, 2);
    await stock.deduct(cart('pool'));
    await refuses(stock.confirm(first.id), 'hold-expired');
    assert.equal((await stock.confirm(first.id, { ifExpired: 'reacquire' })).status, 'confirmed');
    await refuses(stock.confirm(second.id, { ifExpired: 'reacquire' }), 'insufficient-stock', /"pool"/);
    assert.equal(await counts('pool'), '1/0/3');
  });

  test('an order gives back what it took, and a write-off gives back nothing', async () => {
    const [stock, counts] = await stocked({ a: 9, b: 9, kit: { available: 5, takes: [line('a', 2)] } });
    const { id } = await stock.deduct(cart('kit', 3));
    await stock.configureItem('kit', { takes: [line('b')] });
    await stock.returnLines(id, cart('kit', 1, { restock: false }));
    assert.equal(await counts('kit', 'a', 'b'), '2/0/2 3/0/4 9/0/0');
    await stock.cancel(id);
    assert.equal(await counts('kit', 'a', 'b'), '4/0/0 7/0/0 9/0/0');
  });

  test('takes that cannot work are refused, whichever end they grow from', async () => {
    const [stock] = await stocked({ a: 1, b: 1, c: 1, d: 1, e: 1 });
    const link = (from, to) => stock.configureItem(from, { takes: to && [line(to)] });
    for (const [from, to] of ['ab', 'bc', 'cd']) await link(from, to);
    await refuses(link('d', 'e'), 'invalid-request', /3 levels deep, because other items take "d"/);
    await refuses(link('e', 'a'), 'invalid-request', /3 levels deep: "e" takes "a"/);
    await refuses(link('c', 'a'), 'invalid-request', /cycle: "c" takes "a" takes "b" takes "c"/);
    await refuses(link('e', 'gone'), 'unknown-item', /"gone"/);
    await refuses(stock.setItem('f', { unlimited: true, available: 5 }), 'invalid-request', /unlimited/);
    await refuses(stock.setItem('f', { paused: true }), 'invalid-request', /available: is required/);
    await link('a', null);
    assert.equal((await link('d', 'e')).version, 2);
  });

  test('a choice takes the first SKU that can serve it, and never a unit that another line needs', async () => {
    const [stock] = await stocked({ shut: { available: 9, paused: true }, a: 1, b: 1, c: 1 });
    const any = { anyOf: ['shut', 'a', 'b', 'c'], quantity: 1 };
    await refuses(stock.deduct({ lines: [any, any, any, any] }), 'insufficient-stock');
    await refuses(
      stock.deduct({ lines: [{ anyOf: [], quantity: 1 }] }),
      'invalid-request',
      /lines\[0\].anyOf/,
    );
    const { lines } = await stock.deduct({ lines: [any, line('a'), any] });
    assert.deepEqual(
      lines.map(({ sku }) => sku),
      ['b', 'a', 'c'],
    );
  });

  test('a count is refused if it is dated in the future, or before the item was unlimited for a while', async () => {
    const [stock, counts] = await stocked({ cap: 10 });
    const { createdAt: countedAt } = await stock.deduct(cart('cap', 3));
    await refuses(
      stock.countItem('cap', { onHand: 10, countedAt: '2099-01-01T00:00:00Z' }),
      'invalid-request',
      /future/,
    );
    assert.equal(await counts('cap'), '7/0/3');
    await sleep(2);
    for (const unlimited of [true, false]) await stock.configureItem('cap', { unlimited });
    await refuses(stock.countItem('cap', { onHand: 7, countedAt }), 'version-conflict');
  });

  test('a count below the holds leaves a shortfall, and only real units are confirmed', async () => {
    const [stock, counts] = await stocked({ cap: 10 });
    const holds = await Promise.all([4, 3, 1].map((quantity) => stock.hold(cart('cap', quantity))));
    const { available, shortfall } = await stock.countItem('cap', { onHand: 5 });
    assert.deepEqual([available, shortfall], [0, 3]);
    await stock.confirm(holds[0].id);
    await refuses(stock.confirm(holds[1].id), 'insufficient-stock');
    await stock.cancel(holds[2].id);
    assert.equal(await counts('cap'), '-2/3/4');
    await stock.cancel(holds[1].id);
    assert.equal(await counts('cap'), '1/0/4');
  });

  test('a count from a while ago keeps what has happened since, and applies once', async () => {
    const [stock, counts] = await stocked({ cap: 10 });
    const { createdAt: countedAt } = await stock.deduct(cart('cap'));
    await sleep(10);
    await stock.deduct(cart('cap', 3));
    await stock.adjustItem('cap', { delta: 20 });
    for (const _ of [1, 2]) await stock.countItem('cap', { onHand: 7, countedAt, idempotencyKey: 'count' });
    await refuses(stock.countItem('cap', { onHand: 7, countedAt }), 'version-conflict', /since countedAt/);
    assert.equal(await counts('cap'), '24/0/4');
  });

  test('orders are found by customer, reference and status, in pages', async () => {
    const [stock] = await stocked({ cap: 99 });
    const odd = `é "😀" \\' %`;
    const ids = [];
    for (const [customer, reference] of [
      [odd, 'r'],
      [`${odd} `, 'null'],
      [odd, odd],
      [undefined, 'r'],
      [odd],
    ]) {
      ids.push((await stock.hold(cart('cap', 1, { customer, reference }))).id);
      await sleep(2);
    }
    await stock.confirm(ids[2]);
    const found = async (query) =>
      (await Array.fromAsync(stock.findOrders({ limit: 2, ...query })))
        .map(({ id }) => ids.indexOf(id))
        .join('');
    const queries = [
      {},
      { customer: odd },
      { reference: 'r' },
      { reference: odd },
      { reference: 'null' },
      { status: 'held' },
      { customer: odd, status: 'held' },
      { customer: 'É' },
    ];
    assert.deepEqual(await Promise.all(queries.map(found)), [
      '01234',
      '024',
      '03',
      '2',
      '1',
      '0134',
      '04',
      '',
    ]);
  });
}
