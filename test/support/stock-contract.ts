import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { StockError } from '../../lib/stock/index.ts';
import { checkoutContract } from './checkout-contract.ts';
import { feedContract } from './feed-contract.ts';

const cart = (sku, quantity = 1, more = {}) => ({ lines: [{ sku, quantity }], ...more });
const codeOf = (promise) =>
  promise.then(
    () => 'ok',
    (error) => (error instanceof StockError ? error.code : Promise.reject(error)),
  );

/** The `Stock` interface as its users see it. `open(inventory)` returns one. */
export function stockContract(open) {
  checkoutContract(open);
  feedContract(open);

  async function stocked(available) {
    const stock = open(randomUUID());
    await stock.setItem('cap', { available });
    const counts = async () => {
      const item = await stock.getItem('cap');
      return `${item.available}/${item.held}/${item.sold}`;
    };
    return [stock, counts];
  }

  test('a sale returns its order, which can be read back', async () => {
    const [stock, counts] = await stocked(5);
    const order = await stock.deduct({ lines: [...cart('cap').lines, ...cart('cap').lines] });
    const { id, createdAt } = order;
    assert.deepEqual(order, {
      id,
      status: 'confirmed',
      lines: [{ sku: 'cap', quantity: 2, remaining: 3 }],
      createdAt,
    });
    assert.deepEqual([await stock.getOrder(id), await counts()], [order, '3/0/2']);
    assert.equal(await codeOf(open(randomUUID()).getOrder(id)), 'unknown-order');
  });

  test('a refusal is a StockError with its code and its members, and changes nothing', async () => {
    const [stock, counts] = await stocked(1);
    await stock.setItem('mug', { available: 5 });
    await assert.rejects(stock.deduct({ lines: [...cart('mug').lines, ...cart('cap', 2).lines] }), {
      name: 'StockError',
      code: 'insufficient-stock',
      status: 409,
      lines: [{ sku: 'cap', requested: 2, available: 1 }],
    });
    await assert.rejects(stock.setItem('cap', { available: 9 }), {
      code: 'version-conflict',
      currentVersion: 1,
    });
    await assert.rejects(stock.getItem('hat'), { code: 'unknown-item', sku: 'hat' });
    assert.deepEqual([await counts(), (await stock.getItem('mug')).available], ['1/0/0', 5]);
  });

  test('bad input is refused with the name of its field', async () => {
    const [stock, counts] = await stocked(1);
    for (const [field, call] of [
      ['lines[0].quantity', () => stock.deduct(cart('cap', Number.NaN))],
      ['coupon', () => stock.deduct(cart('cap', 1, { coupon: 'x' }))],
      ['lines', () => stock.hold()],
      ['sku', () => stock.getItem('\ud800')],
      ['id', () => stock.confirm()],
      ['limit', () => stock.listItems({ limit: 0 })],
      ['saleEndsAt', () => stock.configureItem('cap', { saleEndsAt: 'tomorrow' })],
      ['idempotencyKey', () => stock.deduct(cart('cap'), { idempotencyKey: '' })],
    ]) {
      await assert.rejects(call, { code: 'invalid-request', field });
    }
    assert.equal(await counts(), '1/0/0');
  });

  test('60 concurrent buyers of 4 get exactly 4', async () => {
    const [stock, counts] = await stocked(4);
    const codes = await Promise.all(Array.from({ length: 60 }, () => codeOf(stock.deduct(cart('cap')))));
    assert.deepEqual([codes.filter((code) => code === 'ok').length, await counts()], [4, '0/0/4']);
  });

  test('a hold is confirmed, partly returned and refunded, and the ledger tells the story', async () => {
    const [stock, counts] = await stocked(5);
    const { id } = await stock.hold(cart('cap', 3));
    assert.equal(await codeOf(stock.returnLines(id, cart('cap'))), 'invalid-transition');
    for (const _ of [1, 2]) assert.equal((await stock.confirm(id)).status, 'confirmed');
    assert.equal((await stock.returnLines(id, cart('cap'))).lines[0].returned, 1);
    assert.deepEqual([await codeOf(stock.cancel(id)), await counts()], ['invalid-transition', '3/0/2']);
    assert.equal((await stock.cancel(id, { from: 'confirmed' })).status, 'cancelled');
    await stock.adjustItem('cap', { delta: -5, reason: 'flood' });
    const entries = await Array.fromAsync(stock.ledger('cap', { limit: 2 }));
    assert.deepEqual(
      entries.map(({ type, availableDelta }) => `${type} ${availableDelta}`),
      ['set 5', 'hold -3', 'confirm 0', 'return 1', 'cancel 2', 'adjust -5'],
    );
  });

  test('an expired hold is back on sale, frees its limit, and cannot be confirmed', async () => {
    const [stock, counts] = await stocked(1);
    await stock.configureItem('cap', { limitPerCustomer: 1 });
    const { id, expiresAt } = await stock.hold(cart('cap', 1, { customer: 'ann', ttlSeconds: 1 }));
    while (Date.now() <= Date.parse(expiresAt)) await sleep(20);
    assert.equal(await codeOf(stock.deduct(cart('cap', 1, { customer: 'ann' }))), 'ok');
    assert.deepEqual(
      [await codeOf(stock.confirm(id)), (await stock.getOrder(id)).status, await counts()],
      ['hold-expired', 'expired', '0/0/1'],
    );
  });

  test('the terms of sale are set, shown and cleared', async () => {
    const [stock] = await stocked(5);
    const item = await stock.configureItem('cap', {
      saleStartsAt: '2999-01-01T01:00:00+01:00',
      paused: true,
    });
    assert.deepEqual(
      [item.saleStartsAt, await codeOf(stock.deduct(cart('cap')))],
      ['2999-01-01T00:00:00.000Z', 'not-on-sale'],
    );
    await stock.configureItem('cap', {
      saleStartsAt: null,
      paused: null,
      limitPerCustomer: 1,
      saleEndsAt: undefined,
    });
    assert.equal(await codeOf(stock.deduct(cart('cap', 2, { customer: 'ann' }))), 'limit-exceeded');
  });

  test('any text is an idempotency key, which replays its first answer and refuses another request', async () => {
    const keys = ['k', 'k ', '"k"', 'k\\', '注文-1', 'é', '😀'.repeat(255)];
    const [stock, counts] = await stocked(keys.length);
    for (const idempotencyKey of keys) {
      const first = await stock.hold(cart('cap'), { idempotencyKey });
      assert.deepEqual(await stock.hold(cart('cap'), { idempotencyKey }), first);
      assert.equal(await codeOf(stock.confirm(first.id, { idempotencyKey })), 'idempotency-mismatch');
    }
    assert.equal(await counts(), `0/${keys.length}/0`);
  });

  test('any text is a SKU or an inventory, and pages are awaited one by one or looped over', async () => {
    const stock = open(`a/b?c=d&e %2F+${randomUUID()}`);
    const skus = [
      '-',
      '...',
      '%2F',
      'a b',
      'a+b',
      'a,b',
      'a/../b',
      'a?b#c',
      'é',
      '\uFFFD',
      '😀'.repeat(255),
    ].sort((a, b) => Buffer.from(a).compare(Buffer.from(b)));
    for (const sku of skus) {
      await stock.setItem(sku, { available: 1 });
      await stock.deduct(cart(sku));
      assert.deepEqual([(await stock.getItem(sku)).sku, (await stock.ledger(sku)).entries.length], [sku, 2]);
    }
    const page = await stock.listItems({ limit: 4 });
    assert.equal((await stock.listItems({ cursor: page.nextCursor })).items.length, skus.length - 4);
    assert.deepEqual(
      (await Array.fromAsync(stock.listItems({ limit: 4 }))).map(({ sku }) => sku),
      skus,
    );
    for (const id of ['..', '../items/-', 'a?b'])
      assert.equal(await codeOf(stock.cancel(id)), 'unknown-order');
  });

  test('a call whose signal has aborted is not made', async () => {
    const [stock, counts] = await stocked(1);
    await assert.rejects(
      stock.deduct(cart('cap'), { signal: AbortSignal.abort(new Error('no')) }),
      /^Error: no$/,
    );
    assert.equal(await counts(), '1/0/0');
  });
}
