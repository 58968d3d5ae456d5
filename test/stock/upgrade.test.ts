import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { describe, test } from 'node:test';
import * as lockSchema from '../../lib/lock/mysql/migrations.ts';
import { stockSchema } from '../../lib/stock/stores/mysql/schema.ts';
import { cli, host, lines, verdict } from '../support/http.ts';
import { redisClient, sql } from '../support/world.ts';

// Each fixture is what release 0.1.0 stored, with the requests that it was sent and what it answered.

/** Its one open hold is given a later expiry, so that the test means the same on any day. */
function fixtureOf(store) {
  const text = readFileSync(new URL(`../fixtures/format-1/${store}.json`, import.meta.url), 'utf8');
  const [then, later] = [JSON.parse(text).openHold.expiresAt, '2200-01-01T00:00:00.000Z'];
  return JSON.parse(text.replaceAll(then, later).replaceAll(Date.parse(then), Date.parse(later)));
}

/** Format 2 shows these on every item, and an item from format 1 must have their defaults. */
const withoutNewFields = (body) =>
  JSON.parse(JSON.stringify(body).replaceAll(',"unlimited":false,"takes":[],"shortfall":0', ''));

const fixtures = { mysql: fixtureOf('mysql'), redis: fixtureOf('redis') };
for (const statement of fixtures.mysql.contents) await sql.query(statement);
for (const command of fixtures.redis.contents) await redisClient.call(...command);
const hosts = {};
for (const store of ['mysql', 'redis'])
  hosts[store] = await host({ STOCKLOCK_STORE: store }, { migrate: false });

test('until MySQL is migrated, it answers 503', async () => {
  const { send, env } = hosts.mysql;
  assert.deepEqual(
    [
      await send('GET /items/cap'),
      await send('PUT /items/new', { available: 1 }),
      await send('GET /health'),
    ].map(verdict),
    ['503 unavailable', '503 unavailable', '503 unavailable'],
  );
  assert.deepEqual(
    [(await cli('migrate', env)).stdout, (await cli('migrate', env)).stdout],
    ['Applied 2 migrations.\n', 'Applied 0 migrations.\n'],
  );
});

test('a migration that was interrupted before it was recorded can be run again', async () => {
  await sql.query('DELETE FROM stocklock_migrations WHERE version = 2');
  assert.equal((await cli('migrate', hosts.mysql.env)).stdout, 'Applied 2 migrations.\n');
});

for (const [store, { openHold, writes, reads }] of Object.entries(fixtures)) {
  const { send, at, env } = hosts[store];

  describe(store, () => {
    test('every read gives what it gave, and every key replays its answer', async () => {
      for (const { request, body, key, status, answer } of [...reads, ...writes]) {
        const response = await send(request, body, key && { 'idempotency-key': key });
        assert.deepEqual([response.status, withoutNewFields(response.body)], [status, answer], request);
      }
    });

    test('its orders are found by customer and by status', async () => {
      const found = async (query) => (await send(`GET /orders?${query}`)).body.orders;
      const placed = writes.filter(
        ({ request, answer }) => answer.createdAt && !request.includes('inventory='),
      );
      const idsOf = (orders) => [...new Set(orders.map(({ id }) => id))].sort();
      const anns = placed.map(({ answer }) => answer).filter(({ customer }) => customer === 'ann');
      assert.ok(anns.length > 0);
      assert.deepEqual(idsOf(await found('customer=ann')), idsOf(anns));
      assert.deepEqual(idsOf(await found('status=held')), [openHold.id]);
    });

    test('limits still count, an open hold can be confirmed, and an expired one is released', async () => {
      assert.equal(
        verdict(await send('POST /deduct-stock', { ...lines('cap'), customer: 'ann' })),
        '409 limit-exceeded',
      );
      assert.equal(verdict(await send(`POST /orders/${openHold.id}/confirm`)), '200');
      assert.equal(verdict(await send(`POST /orders/${openHold.id}/returns`, lines('cap'))), '200');
      assert.deepEqual(
        [await at('main').counts('cap'), await at('abandoned').counts('mug')],
        ['9/0/3', '3/0/0'],
      );
      for (const inventory of ['main', 'abandoned'])
        assert.match((await cli(`audit -i ${inventory}`, env)).stdout, /no drift/);
    });

    test('an item that was oversold is named by the audit, and can be corrected and sold', async () => {
      const { call, counts } = at('oversold');
      assert.match((await cli('audit -i oversold', env)).stdout, /^"a": sold is negative$/m);
      await call('POST /items/a/adjustments', { delta: -1, soldDelta: 1 });
      const order = await call('POST /deduct-stock', { ...lines('a'), customer: 'cy' });
      assert.equal(verdict(await call(`POST /orders/${order.body.id}/cancel`)), '200');
      assert.equal(await counts('a'), '1/0/0');
      assert.match((await cli('audit -i oversold', env)).stdout, /no drift/);
    });
  });
}

test("the first statements of 0.1.0's writes fail, so that it answers 503", async () => {
  await assert.rejects(sql.query('CALL stocklock_commit_v1()'), { code: 'ER_SP_DOES_NOT_EXIST' });
  await assert.rejects(redisClient.hmget('stocklock:stock:v1:{main}:meta', 'replicatedReign'), /WRONGTYPE/);
});

test('released migrations do not change', () => {
  // A database that has applied one never runs it again. Add a migration instead of updating these.
  const digestOf = ({ migrations: [first] }) =>
    createHash('sha256').update(first.join().replace(/\s+/g, ' ')).digest('hex').slice(0, 12);
  assert.deepEqual([lockSchema, stockSchema].map(digestOf), ['ec924648b980', '815261390f7b']);
});
