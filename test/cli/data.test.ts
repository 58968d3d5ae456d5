import assert from 'node:assert/strict';
import { existsSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { describe, test } from 'node:test';
import { gzipSync } from 'node:zlib';
import { deleteInventory } from '../../lib/data/delete-inventory.ts';
import { readDump } from '../../lib/data/dump-file.ts';
import { prune } from '../../lib/data/prune.ts';
import { restore } from '../../lib/data/restore.ts';
import { createClient } from '../../lib/http/client.ts';
import { audit } from '../../lib/stock/audit.ts';
import { DerivedRecords } from '../../lib/stock/audit-derived.ts';
import { scopeOf } from '../../lib/stock/records.ts';
import { commitOf } from '../../lib/stock/stores/store.ts';
import { KEYS } from '../../loadtest/client.ts';
import { cli, host } from '../support/http.ts';
import { lab, times, unique, until } from '../support/world.ts';

const hosts = { mysql: await host(), redis: await host({ STOCKLOCK_STORE: 'redis' }) };
const ODD = '=é "😀",\u2028\\';
const cart = (sku, more) => ({ lines: [{ sku, quantity: 1 }], ...more });
const nothing = () => {};

function open(store, inventory = unique()) {
  const { port, env, service } = hosts[store];
  const drifts = async () => {
    const found = [];
    await audit(service.stock.store, inventory, ({ problem }) => found.push(problem));
    return found;
  };
  return {
    inventory,
    store: service.stock.store,
    stock: createClient({ url: `http://127.0.0.1:${port}`, key: KEYS.STOCKLOCK_ADMIN_KEY, inventory }),
    call: hosts[store].at(inventory).call,
    run: (command) => cli(`${command} -i ${inventory}`, env),
    drifts,
    async dump() {
      const file = lab.path('dump');
      const { code, stderr } = await cli(`dump ${file} -i ${inventory}`, env);
      assert.equal(code, 0, stderr);
      return file;
    },
  };
}

/** With an open hold, a used limit, a stored key, a bundle and a deleted item. */
async function shopOn(store) {
  const shop = open(store);
  const { stock } = shop;
  await stock.setItem(ODD, { available: 9, limitPerCustomer: 1 });
  await stock.setItem('kit', { unlimited: true, takes: cart(ODD).lines });
  for (const sku of ['mug', 'gone']) await stock.setItem(sku, { available: 1000 });
  const sale = await stock.deduct(cart('kit', { customer: ODD, reference: '+1' }), { idempotencyKey: ODD });
  const hold = await stock.hold(cart('mug', { customer: 'bob' }));
  await stock.cancel((await stock.deduct(cart('gone'))).id);
  await stock.deleteItem('gone');
  return { ...shop, sale, hold };
}

const everything = ({ stock }) =>
  Promise.all([stock.listItems(), stock.findOrders(), stock.ledger(ODD), stock.events(), stock.activity()]);
const recordsOf = (file) => readFileSync(file, 'utf8').split('\n').slice(1, -2).sort();

/** A store that dies at its nth commit. */
function dyingAt(store, count) {
  let commits = 0;
  return {
    ...store,
    commit: (...args) => (++commits >= count ? Promise.reject(new Error('killed')) : store.commit(...args)),
  };
}

/** Buyers who hold, confirm and return until they are stopped. */
function startSale(stock) {
  let isOpen = true;
  const buyers = times(8, async (buyer) => {
    for (let round = 0; isOpen && round < 5000; round++) {
      const { id } = await stock.hold(cart('busy', { customer: `c${buyer}` }));
      await stock.confirm(id);
      await stock.returnLines(id, cart('busy')).catch((error) => assert.equal(error.code, 'unknown-order'));
      await stock.deduct(cart('busy', { customer: `c${buyer}` }));
    }
  });
  return () => {
    isOpen = false;
    return Promise.all(buyers);
  };
}

test('a sale moves from Redis to MySQL and back, and its holds, limits, keys and feed still work', async () => {
  const first = await shopOn('redis');
  const [before, original] = [await everything(first), await first.dump()];
  assert.equal(statSync(original).mode & 0o777, 0o600);
  const second = open('mysql', first.inventory);
  assert.equal((await cli(`restore ${original}`, hosts.mysql.env)).code, 0);
  const moved = await second.dump();
  assert.deepEqual(recordsOf(moved), recordsOf(original));
  const third = open('redis');
  assert.match((await third.run(`restore ${moved}`)).stdout, /^Restored \d+ records/);

  for (const shop of [second, third]) {
    const { stock } = shop;
    assert.deepEqual(await everything(shop), before);
    const repeat = (more) => stock.deduct(cart('kit', { customer: ODD, ...more }), { idempotencyKey: ODD });
    assert.deepEqual(await repeat({ reference: '+1' }), first.sale);
    await assert.rejects(repeat(), { code: 'idempotency-mismatch' });
    await assert.rejects(stock.deduct(cart(ODD, { customer: ODD })), { code: 'limit-exceeded' });
    await assert.rejects(stock.deleteItem(ODD), { code: 'item-in-use' });
    assert.deepEqual((await stock.findOrders({ reference: '+1' })).orders, [first.sale]);
    const confirmed = await stock.confirm(first.hold.id);
    assert.deepEqual((await stock.events({ after: before[3].cursor })).events[0].order, confirmed);
    assert.deepEqual(await shop.drifts(), []);
  }
});

test('a file that is cut off, altered or no dump restores nothing, and says why', async () => {
  const text = readFileSync(await (await shopOn('mysql')).dump(), 'utf8');
  const shop = open('redis');
  const restoring = (content) => {
    const file = lab.path('bad');
    writeFileSync(file, content);
    return shop.run(`restore ${file}`);
  };
  for (const [content, cause] of [
    [text.slice(0, -30), /is cut off/],
    [text.replace('"available":8', '"available":9'), /has been altered/],
    [text.replace(/\["tally".*\n/, ''), /has been altered/],
    [text.replace('"format":2', '"format":3'), /needs a later stocklock/],
    [text + text, /goes on after/],
    [gzipSync(text), /compressed/],
    ['', /is empty/],
  ]) {
    const { code, stderr } = await restoring(content);
    assert.deepEqual([code, cause.test(stderr)], [2, true], stderr);
  }
  assert.deepEqual(
    [await shop.store.items(shop.inventory, '', 1), (await shop.stock.findOrders()).orders],
    [[], []],
  );
  assert.equal((await restoring(text.replaceAll('\n', '\r\n'))).code, 0);
  assert.match((await restoring(text)).stderr, /has items/);
});

test('during a sale, a dump from MySQL is consistent and one from Redis is refused', async () => {
  const shops = [open('mysql'), open('redis')];
  for (const { stock } of shops) await stock.setItem('busy', { available: 1e6 });
  const stops = shops.map(({ stock }) => startSale(stock));
  const refused = lab.path('refused');
  await until(async () => (await shops[1].stock.getItem('busy')).sold > 100);
  const [file, { code, stderr }] = await Promise.all([shops[0].dump(), shops[1].run(`dump ${refused}`)]);
  await Promise.all(stops.map((stop) => stop()));
  assert.deepEqual([code, /changed during the dump/.test(stderr), existsSync(refused)], [1, true, false]);
  const copy = open('redis');
  await copy.run(`restore ${file}`);
  assert.ok((await copy.stock.getItem('busy')).sold < (await shops[0].stock.getItem('busy')).sold);
  assert.deepEqual(await copy.drifts(), []);

  // The copy's history now differs from the original's, whose reader must not go on in it.
  const { cursor } = await copy.stock.events({ after: 'now' });
  const [lost] = (await shops[0].stock.events({ after: cursor })).events;
  await copy.stock.deduct(cart('busy'));
  await assert.rejects(copy.stock.events({ after: lost.cursor }), { code: 'cursor-expired' });
});

for (const store of ['mysql', 'redis']) {
  describe(store, { concurrency: true }, () => {
    test('an interrupted restore of the largest orders keeps buyers out, and running it again finishes it', async () => {
      const source = open(store);
      const long = (name) => name.padEnd(255, '界');
      const lines = times(70, (n) => ({ sku: long(`${n}`), quantity: 1 }));
      await Promise.all(lines.map(({ sku }) => source.stock.setItem(sku, { available: 99 })));
      await Promise.all(times(12, (n) => source.stock.hold({ lines, customer: long(`${n}`) })));
      const [file, shop] = [await source.dump(), open(store)];
      const header = await readDump(file, nothing, nothing);
      await assert.rejects(
        restore(dyingAt(shop.store, 4), shop.inventory, { file, header }, nothing),
        /killed/,
      );
      for (const [request, body] of [
        ['PUT /items/new', { available: 1 }],
        ['POST /holds', { lines }],
        ['GET /events'],
      ])
        assert.equal((await shop.call(request, body)).body.condition, 'closed');
      assert.match((await shop.run('dump -')).stderr, /being restored/);
      assert.equal((await shop.run(`restore ${file}`)).code, 0);
      assert.deepEqual(
        [await shop.stock.findOrders(), await shop.drifts()],
        [await source.stock.findOrders(), []],
      );
    });

    test('a prune removes old history, and leaves counts, limits, holds, the audit and a dump right', async () => {
      const shop = await shopOn(store);
      const { stock } = shop;
      const { events, cursor } = await stock.events();
      const before = await until(() => Date.now() > Date.parse(events.at(-1).at) && new Date().toISOString());
      // Past a note's age, so that the next order has the store's own time.
      await until(() => Date.now() > Date.parse(before) + 300);
      const later = await stock.deduct(cart('mug'));
      const items = await stock.listItems();
      assert.equal(
        (await shop.run(`prune --before ${before}`)).stdout,
        `Pruned 2 orders, 6 ledger entries and ${events.length} events.\n`,
      );

      const copy = open(store === 'mysql' ? 'redis' : 'mysql');
      await copy.run(`restore ${await shop.dump()}`);
      for (const { stock, drifts } of [shop, copy]) {
        assert.deepEqual(
          [await stock.listItems(), (await stock.findOrders()).orders],
          [items, [shop.hold, later]],
        );
        assert.deepEqual((await stock.findOrders({ customer: ODD })).orders, []);
        assert.deepEqual(
          (await Array.fromAsync(stock.ledger('mug', { limit: 1 }))).map(
            ({ version, type, availableDelta }) => [version, type, availableDelta],
          ),
          [
            [2, 'carried', 999],
            [3, 'sell', -1],
          ],
        );
        await assert.rejects(stock.events({ after: events.at(-2).cursor }), { code: 'cursor-expired' });
        for (const after of [cursor, undefined])
          assert.deepEqual((await stock.events({ after })).events[0].order, later);
        await assert.rejects(stock.deduct(cart('kit', { customer: ODD })), { code: 'limit-exceeded' });
        await stock.confirm(shop.hold.id);
        assert.deepEqual(await drifts(), []);
      }

      await shop.store.commit(shop.inventory, commitOf({ tallies: new Map([[scopeOf(ODD, ODD), 0]]) }));
      assert.deepEqual(await shop.drifts(), ["its customers' tallies are off by -1 in all"]);
    });

    test('a prune may be interrupted at any step, also during a sale', async () => {
      const shop = open(store);
      await shop.stock.setItem('busy', { available: 1e6 });
      const pruning = (on) =>
        prune({ store: on, inventory: shop.inventory, beforeMs: Date.now() + 1000, onRemoved: nothing });
      const stop = startSale(shop.stock);
      for (let step = 1; step <= 6; step++) {
        await until(async () => (await shop.stock.getItem('busy')).sold > 15 * step);
        await pruning(dyingAt(shop.store, step)).catch((error) => assert.match(error.message, /killed/));
        assert.deepEqual(await shop.drifts(), []);
      }
      await stop();
      const { cursor } = await shop.stock.events({ after: 'now' });
      await pruning(shop.store);
      const { stock } = shop;
      assert.deepEqual(
        [
          (await stock.findOrders()).orders,
          (await stock.ledger('busy')).entries.length,
          await stock.events({ after: cursor }),
          await shop.drifts(),
        ],
        [[], 1, { events: [], cursor }, []],
      );
    });

    test('an inventory is deleted only with --yes, whole and alone, also after an interruption', async () => {
      const [shop, other] = await Promise.all([shopOn(store), shopOn(store)]);
      const { env } = hosts[store];
      const [file, kept] = [await shop.dump(), await everything(other)];
      const isListed = async () =>
        (await cli('inventories', env)).stdout.split('\n').includes(shop.inventory);
      assert.deepEqual(
        [(await cli(`delete-inventory ${shop.inventory}`, env)).code, await isListed()],
        [2, true],
      );
      await assert.rejects(deleteInventory(shop.store, shop.inventory, assert.fail));
      assert.equal((await shop.call('POST /deduct-stock', cart('mug'))).body.condition, 'closed');
      assert.equal((await cli(`delete-inventory ${shop.inventory} --yes`, env)).code, 0);

      const { tallies, receipts, holds } = shop.store;
      const left = await Promise.all(
        [tallies, receipts, holds].map((scan) => Array.fromAsync(scan(shop.inventory))),
      );
      assert.deepEqual([left.flat(2), await isListed(), await everything(other)], [[], false, kept]);
      assert.deepEqual(
        [await shop.stock.activity(), (await shop.stock.findOrders()).orders],
        [{ ordersPlaced: 0, events: [] }, []],
      );
      assert.match((await cli(`delete-inventory ${shop.inventory} --yes`, env)).stderr, /has no items/);
      assert.deepEqual([(await shop.run(`restore ${file}`)).code, await shop.drifts()], [0, []]);
    });

    test('order lines are exported as text that a spreadsheet does not run', async () => {
      const { run, sale, hold } = await shopOn(store);
      assert.deepEqual((await run('export --orders')).stdout.split('\n').slice(0, 3), [
        '\ufefforderId,status,createdAt,expiresAt,customer,reference,sku,quantity,returned',
        `${sale.id},confirmed,${sale.createdAt},,"'${ODD.replaceAll('"', '""')}",'+1,kit,1,0`,
        `${hold.id},held,${hold.createdAt},${hold.expiresAt},bob,,mug,1,0`,
      ]);
    });
  });
}

test('tallies that do not fit in memory are audited in shares, and each wrong one is still found', async () => {
  const { stock, store, inventory } = open('mysql');
  await stock.setItem('cap', { available: 99 });
  await Promise.all(times(60, (n) => stock.deduct(cart('cap', { customer: `c${n % 30}` }))));
  await store.commit(
    inventory,
    commitOf({ tallies: new Map(times(9, (n) => [scopeOf('cap', `c${n}`), 1])) }),
  );
  const derived = new DerivedRecords(store, inventory, 4);
  for (const order of await store.orders(inventory, '', 100)) derived.expect(order);
  await derived.compare();
  assert.deepEqual(
    (await derived.drifts()).map(({ problem }) => problem).sort(),
    times(9, (n) => `the tally of "c${n}" is 1, but 2 by the orders`),
  );
});

test('a prune refuses a time that is unclear or far ahead', async () => {
  const { run } = open('mysql');
  assert.match((await run('prune --before 2020-01-01T00:00')).stderr, /with a zone/);
  assert.match((await run('prune --before 2200-01-01')).stderr, /more than a day ahead/);
});
