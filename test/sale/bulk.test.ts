import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { cli, host, lines, verdict } from '../support/http.ts';
import { countBy, redisClient, sql, times, until } from '../support/world.ts';

// The largest valid commands, many at once, on servers with their default packet size.

const named = (count, padding) => times(count, (n) => `${n}`.padEnd(3) + padding);
const stockOf = (skus, available) => Object.fromEntries(skus.map((sku) => [sku, available]));

/** Places holds that have all expired, and of which none is released, when it returns. */
async function abandon({ call, inventory }, store, count, cart) {
  const holds = [];
  while (holds.length < count) {
    const customerOf = (n) => `${holds.length + n}`.padEnd(255, 'é');
    const answers = await Promise.all(
      times(10, (n) => call('POST /holds', { ...cart, customer: customerOf(n) })),
    );
    assert.deepEqual(countBy(answers.map(verdict)), { 201: 10 });
    holds.push(...answers.map(({ body }) => body));
  }
  // Waiting would not do: the later holds would release the earlier ones as they expire.
  const [past, pastMs] = ['2020-01-01T00:00:00.000Z', Date.UTC(2020, 0)];
  for (const { id, expiresAt } of holds) {
    if (store === 'mysql') {
      await sql.query(
        'UPDATE stocklock_orders SET document = REPLACE(document, ?, ?) WHERE inventory = ? AND id = ?',
        [expiresAt, past, inventory, id],
      );
    } else {
      const key = `stocklock:stock:v1:{${inventory}}:orders`;
      await redisClient.hset(key, id, (await redisClient.hget(key, id)).replace(expiresAt, past));
    }
  }
  if (store === 'mysql') {
    await sql.query('UPDATE stocklock_holds SET expires_at_ms = ? WHERE inventory = ?', [pastMs, inventory]);
  } else {
    const key = `stocklock:stock:v1:{${inventory}}:holds`;
    const members = await redisClient.zrange(key, 0, -1);
    await redisClient.del(key);
    for (let from = 0; from < members.length; from += 1000) {
      const moved = members.slice(from, from + 1000).map((member) => member.replace(/\d{13}(?=\W)/, pastMs));
      await redisClient.zadd(key, ...moved.flatMap((member) => [0, member]));
    }
  }
}

const hosts = {};
for (const store of ['mysql', 'redis'])
  hosts[store] = [await host({ STOCKLOCK_STORE: store }), await host({ STOCKLOCK_STORE: store })];

for (const [store, [first, second]] of Object.entries(hosts)) {
  describe(store, () => {
    for (const [count, skus] of [
      [500, named(50, 'x'.repeat(40))],
      [60, named(100, '"😀'.repeat(100))],
    ]) {
      test(`${count} expired carts of ${skus.length} lines block no order, read, pause or reaper`, async () => {
        const shop = await first.shop({ ...stockOf(skus, count), other: 1 });
        const { call, buy, counts, inventory } = shop;
        await abandon(shop, store, count, lines(...skus));
        const item = `/items/${encodeURIComponent(skus[1])}`;
        const answers = await Promise.all([
          buy(skus[0]),
          buy('other'),
          call(`GET ${item}`),
          call(`PATCH ${item}`, { paused: true }),
        ]);
        assert.deepEqual(answers.map(verdict), ['201', '201', '200', '200']);
        assert.match((await cli('reap', first.env)).stdout, /"done":true/);
        assert.deepEqual(
          [await counts(skus[0]), await counts(skus[1])],
          [`${count - 1}/0/1`, `${count}/0/0`],
        );
        assert.equal((await cli(`audit -i ${inventory}`, first.env)).code, 0);
      });
    }

    test('a thousand carts of 50 lines confirm together on two instances', async () => {
      const skus = named(50, 'x'.repeat(40));
      const { call, counts, inventory } = await first.shop(stockOf(skus, 1000));
      const ids = [];
      while (ids.length < 1000) {
        const hold = (n) =>
          call('POST /holds', { ...lines(...skus), customer: `customer ${ids.length + n}` });
        ids.push(...(await Promise.all(times(50, hold))).map(({ body }) => body.id));
      }
      const calls = [call, second.at(inventory).call];
      const confirm = (id, n) =>
        until(async () => {
          const answer = await calls[n % 2](`POST /orders/${id}/confirm`);
          return answer.body.code !== 'busy' && answer;
        });
      assert.deepEqual(countBy((await Promise.all(ids.map(confirm))).map(verdict)), { 200: 1000 });
      assert.equal(await counts(skus[49]), '0/0/1000');
    });
  });
}
