import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { test } from 'node:test';

const cart = (sku, quantity = 1) => ({ lines: [{ sku, quantity }] });
const typesOf = (events) => events.map(({ type }) => type).join(' ');
const skusOf = async (pages) => (await Array.fromAsync(pages)).map(({ sku }) => sku);

/** The part of the `Stock` interface with which other systems follow an inventory, and look after it. */
export function feedContract(open) {
  async function stocked(...skus) {
    const stock = open(randomUUID());
    for (const sku of skus) await stock.setItem(sku, { available: 5 });
    return stock;
  }

  test('every change is in the feed once, with its whole order or item, and a refusal or a repeat is not', async () => {
    const stock = await stocked();
    const start = await stock.events();
    const answers = [await stock.setItem('cap', { available: 5 }), await stock.hold(cart('cap'))];
    const { id } = answers[1];
    answers.push(
      await stock.amend(id, cart('cap', 2)),
      await stock.confirm(id),
      await stock.returnLines(id, cart('cap')),
    );
    await stock.confirm(id);
    await assert.rejects(stock.deduct(cart('cap', 9), { idempotencyKey: 'refused' }));
    const sale = await stock.deduct(cart('cap'), { idempotencyKey: 'k' });
    await stock.deduct(cart('cap'), { idempotencyKey: 'k' });
    answers.push(sale, await stock.cancel(sale.id));

    const { events, cursor } = await stock.events({ after: start.cursor });
    const onOrders = events.filter(({ order }) => order);
    assert.deepEqual(start.events, []);
    assert.equal(
      typesOf(onOrders),
      'order.held order.amended order.confirmed order.returned order.confirmed order.cancelled',
    );
    assert.deepEqual([events[0].item, ...onOrders.map(({ order }) => order)], answers);
    assert.deepEqual(
      events.flatMap(({ item }) => item?.available ?? []),
      [5, 4, 3, 3, 4, 3, 4],
    );
    assert.deepEqual([events.at(-1).item, events.at(-1).cursor], [await stock.getItem('cap'), cursor]);
    for (const after of [cursor, 'now'])
      assert.deepEqual(await stock.events({ after }), { events: [], cursor });
    assert.deepEqual(await stock.activity(), { ordersPlaced: 2, events });
  });

  test('a reader follows the feed from a saved cursor, in pages of any size, until it is stopped', async () => {
    const stock = await stocked('cap');
    await Promise.all([1, 2, 3].map(() => stock.deduct(cart('cap'))));
    const { events } = await stock.events();
    const stopping = new AbortController();
    const seen = [];
    await assert.rejects(async () => {
      for await (const event of stock.events({
        after: events[1].cursor,
        limit: 1,
        signal: stopping.signal,
      })) {
        seen.push(event);
        if (event.cursor === events.at(-1).cursor) setTimeout(() => stock.deleteItem('cap'), 50);
        if (event.type === 'item.deleted') stopping.abort(new Error('enough'));
      }
    }, /enough/);
    assert.deepEqual(seen.slice(0, -1), events.slice(2));
  });

  test('a cursor that this feed never gave is refused', async () => {
    const stock = await stocked('cap');
    for (const after of ['1-1', '2-1'])
      await assert.rejects(stock.events({ after }), { code: 'cursor-expired', status: 410 });
    await assert.rejects(stock.events({ after: 'yesterday' }), { code: 'invalid-request', field: 'after' });
  });

  test('an item that is held or taken cannot be deleted', async () => {
    const stock = await stocked('cap', 'kit');
    await stock.configureItem('kit', { takes: cart('cap').lines });
    const { id } = await stock.hold(cart('kit'));
    await assert.rejects(stock.deleteItem('kit'), { code: 'item-in-use', message: /Holds have 1/ });
    await stock.cancel(id);
    await assert.rejects(stock.deleteItem('cap'), { code: 'item-in-use', message: /takes "cap"/ });
    for (const sku of ['kit', 'cap']) await stock.deleteItem(sku);
    assert.deepEqual(await skusOf(stock.listItems()), []);
  });

  test('a deleted item is gone, its orders go on, and one of the same name continues its history', async () => {
    const stock = await stocked('cap');
    const { id } = await stock.deduct(cart('cap', 2));
    await stock.deleteItem('cap');
    for (const call of [stock.getItem, stock.ledger, stock.deleteItem, (sku) => stock.deduct(cart(sku))])
      await assert.rejects(call('cap'), { code: 'unknown-item' });
    assert.deepEqual((await stock.availability({ sku: ['cap'] })).unknown, ['cap']);
    await stock.returnLines(id, cart('cap'));
    assert.match(typesOf((await stock.events()).events), /item.deleted order.returned$/);
    const { available, sold, version } = await stock.setItem('cap', { available: 7 });
    assert.deepEqual([available, sold, version], [7, 1, 5]);
  });

  test('items are listed by prefix, past those that were deleted', async () => {
    const stock = await stocked('ca', 'cap', 'cap 1', 'cap 2', 'cap😀', 'car');
    await stock.deleteItem('cap 1');
    assert.deepEqual(await skusOf(stock.listItems({ prefix: 'cap', limit: 1 })), ['cap', 'cap 2', 'cap😀']);
    assert.deepEqual(await skusOf(stock.listItems({ prefix: 'cap 1' })), []);
  });

  test('an inventory is listed once it has an item', async () => {
    const name = `é/${randomUUID()}`;
    const stock = open(name);
    const isListed = async () =>
      (await Array.fromAsync(stock.listInventories({ limit: 20 }))).filter((each) => each.name === name)
        .length;
    await stock.events();
    assert.equal(await isListed(), 0);
    await stock.setItem('cap', { available: 1 });
    assert.equal(await isListed(), 1);
  });
}
