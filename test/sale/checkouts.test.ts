import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { describe, test } from 'node:test';
import { createClient } from 'stocklock/client';
import { sellEvent } from '../../docs/examples/event.ts';
import { runDrop } from '../../docs/examples/sneaker-drop.ts';
import { KEYS } from '../../loadtest/client.ts';
import { node } from '../support/commands.ts';
import { cli, host } from '../support/http.ts';
import { countBy, lab, times, unique } from '../support/world.ts';

for (const store of ['mysql', 'redis']) {
  const env = { STOCKLOCK_STORE: store };
  const instances = await Promise.all([host(env), host(env)]);
  const urls = instances.map(({ port }) => `http://127.0.0.1:${port}`);

  function opened() {
    const inventory = unique();
    const clients = urls.map((url) => createClient({ url, key: KEYS.STOCKLOCK_ADMIN_KEY, inventory }));
    let turn = 0;
    const command = (args) => cli(`${args} -i ${inventory}`, env);
    const assertAudited = async () => assert.match((await command('audit')).stdout, /no drift/);
    return { stock: clients[0], anyInstance: () => clients[turn++ % 2], command, assertAudited };
  }

  describe(store, () => {
    test('a drop sells one pair each, and nobody who changes size or extends loses theirs', async () => {
      const { stock, anyInstance, assertAudited } = opened();
      const results = await runDrop(anyInstance);
      for (const habit of ['changes size', 'slow', 'reported twice', 'greedy']) {
        const outcomes = results.filter((each) => each.habit === habit).map(({ outcome }) => outcome);
        assert.deepEqual(new Set(outcomes), new Set(['confirmed', 'sold out']), habit);
      }
      const paid = await Array.fromAsync(stock.findOrders({ status: 'confirmed', limit: 50 }));
      assert.equal(paid.length, results.filter(({ outcome }) => outcome === 'confirmed').length);
      assert.equal(new Set(paid.map(({ customer }) => customer)).size, paid.length);
      const sold = countBy(paid.map(({ lines }) => lines[0].sku));
      for await (const { sku, available, held } of stock.listItems())
        if (sku !== 'runner') assert.equal(available + held + (sold[sku] ?? 0), 5, sku);
      await assertAudited();
    });

    test('an event sells exactly its 500 seats, and 40 requests get 40 pairs of numbered seats', async () => {
      const { stock, anyInstance, assertAudited } = opened();
      const { hall, balcony } = await sellEvent(anyInstance);
      const seats = hall.reduce((sum, { lines }) => sum + (lines[0].sku === 'family' ? 4 : 1), 0);
      assert.deepEqual([seats, (await stock.getItem('hall')).sold], [500, 500]);
      assert.equal(new Set(balcony.flatMap(({ lines }) => lines.map(({ sku }) => sku))).size, 80);
      await assertAudited();
    });

    test('the largest order that takes can be held, changed and confirmed, and a larger one is refused', async () => {
      const { stock, assertAudited } = opened();
      const long = (name) => name.padEnd(255, 'é');
      const parts = times(400, (n) => long(`part ${n}`));
      const kits = times(101, (n) => long(`kit ${n}`));
      await Promise.all(parts.map((sku) => stock.setItem(sku, { available: 100 })));
      const takesOf = (n) => times(20, (offset) => ({ sku: parts[(4 * n + offset) % 400], quantity: 1 }));
      await Promise.all(kits.map((sku, n) => stock.setItem(sku, { unlimited: true, takes: takesOf(n) })));
      const lines = kits.map((sku) => ({ sku, quantity: 1 }));
      const holds = await Promise.all(
        times(2, () => stock.hold({ lines: lines.slice(0, 100), customer: long('c') })),
      );
      await assert.rejects(stock.amend(holds[0].id, { lines: lines.slice(1) }), /more than 500 items/);
      await stock.amend(holds[0].id, { lines: lines.slice(0, 1) });
      await Promise.all(holds.map(({ id }) => stock.confirm(id)));
      assert.equal((await stock.getItem(parts[0])).sold, 6);
      await assertAudited();
    });

    test('a file carries takes in any order of its rows, and one that cannot work imports nothing', async () => {
      const { stock, command } = opened();
      const path = lab.path('stock.csv');
      const importing = (text) => writeFileSync(path, text) ?? command(`import ${path}`);
      const takes = (sku) => `"[{""sku"":""${sku}"",""quantity"":2}]"`;
      const header = 'sku,available,unlimited,takes\n';
      for (const [rows, cause] of [
        [`a,1,,${takes('b')}\nb,1,,${takes('a')}\nc,1,,`, /line 2: takes: would make a cycle/],
        [`c,1,,\na,1,,${takes('gone')}`, /line 3: takes: names "gone"/],
        ['c,1,,\na,1,,pool', /line 3: takes "pool" must be JSON/],
        ['c,1,,\na,1,true,', /line 3: "a" is unlimited/],
      ])
        assert.match((await importing(header + rows)).stderr, cause);
      assert.deepEqual((await stock.listItems()).items, []);

      await importing(`${header}a,0,true,${takes('b')}\nb,0,true,${takes('c')}\nc,9,,`);
      assert.equal((await stock.availability({ sku: ['a'] })).items[0].sellable, 2);
      assert.match((await importing((await command('export')).stdout)).stdout, /3 unchanged/);
      await importing(`${header}a,0,true,`);
      assert.deepEqual((await stock.getItem('a')).takes, []);
    });

    test('the examples run as programs', { skip: store === 'redis' }, async () => {
      const run = async (name) => (await node(`docs/examples/${name}.ts`, [urls[0]], { env: KEYS })).stdout;
      const [drop, event] = await Promise.all([run('sneaker-drop'), run('event')]);
      assert.match(drop + event, /^1?\d\d of 120 pairs sold\n500 of 500 seats sold, and 40 pairs/);
    });
  });
}
