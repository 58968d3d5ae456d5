import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import * as built from 'stocklock/stock';
import { checkOut } from '../../docs/examples/checkout.ts';
import { mirrorStock } from '../../docs/examples/follow.ts';
import { Draft } from '../../lib/stock/draft.ts';
import { memoryStock } from '../../lib/stock/index.ts';
import { blankItem } from '../../lib/stock/rules/items.ts';
import { emptySnapshot, wanting } from '../../lib/stock/stores/store.ts';
import { stockContract } from '../support/stock-contract.ts';

// The rules, with no server.

describe('memoryStock', () => stockContract((inventory) => memoryStock({ inventory })));

const START_MS = Date.UTC(2030, 0);
const cap = { lines: [{ sku: 'cap', quantity: 1 }] };

async function onClock(available) {
  const clock = { nowMs: START_MS };
  const stock = memoryStock({ now: () => clock.nowMs });
  await stock.setItem('cap', { available });
  return [stock, clock];
}

test('a hold lasts until the millisecond before its expiry', async () => {
  const [stock, clock] = await onClock(2);
  const [early, late] = [await stock.hold(cap), await stock.hold(cap)];
  clock.nowMs += 600_000 - 1;
  assert.equal((await stock.confirm(early.id)).status, 'confirmed');
  clock.nowMs++;
  await assert.rejects(stock.confirm(late.id), { code: 'hold-expired' });
  assert.equal((await stock.getItem('cap')).available, 1);
});

test('a sale runs from its start up to its end, and a hold from it can be confirmed afterwards', async () => {
  const [stock, clock] = await onClock(5);
  const [saleStartsAt, saleEndsAt] = [1, 3].map((ms) => new Date(START_MS + ms).toISOString());
  await stock.configureItem('cap', { saleStartsAt, saleEndsAt });
  const answers = [];
  for (; clock.nowMs <= START_MS + 3; clock.nowMs++)
    answers.push(await stock.hold(cap).catch((error) => error));
  assert.deepEqual(
    answers.map(({ code, status }) => code ?? status),
    ['not-on-sale', 'held', 'held', 'not-on-sale'],
  );
  assert.equal((await stock.confirm(answers[2].id)).status, 'confirmed');
});

test('an order for all of 5,000 expired holds waits for their release and gets them', async () => {
  const [stock, clock] = await onClock(5000);
  await Promise.all(Array.from({ length: 5000 }, () => stock.hold(cap)));
  clock.nowMs += 600_000;
  assert.equal((await stock.deduct({ lines: [{ sku: 'cap', quantity: 5000 }] })).lines[0].remaining, 0);
});

test('a command that needs an expired hold is served ahead of more large orders than one load takes', async () => {
  const [stock, clock] = await onClock(1);
  const lines = Array.from({ length: 100 }, (_, n) => ({ sku: `sku-${n}`, quantity: 1 }));
  for (const { sku } of lines) await stock.setItem(sku, { available: 100 });
  const holds = [];
  while (holds.length < 38) holds.push(await stock.hold({ lines, customer: crypto.randomUUID() }));
  holds.push(await stock.hold({ ...cap, customer: 'late', ttlSeconds: 1 }));
  clock.nowMs += 1000;
  const [adjusted, ...confirms] = await Promise.allSettled([
    stock.adjustItem('cap', { delta: -1 }),
    ...holds.map(({ id }) => stock.confirm(id)),
  ]);
  assert.deepEqual(
    [adjusted.value.available, ...confirms.map(({ reason }) => reason?.code)],
    [0, ...Array(38).fill(undefined), 'hold-expired'],
  );
});

test('what a caller does to a result does not reach the stock', async () => {
  const [stock] = await onClock(1);
  const { id } = await stock.deduct(cap);
  (await stock.getOrder(id)).lines[0].quantity = 7;
  assert.equal((await stock.getOrder(id)).lines[0].quantity, 1);
});

test('a movement that does not balance, or goes below zero, is undone with the rest of its command', () => {
  const draft = new Draft('main', emptySnapshot(0, wanting({ items: new Set(['a', 'b']) })));
  for (const [movement, breach] of [
    [{ type: 'sell', orderId: 'o', sold: 1 }, /does not balance/],
    [{ type: 'adjust', held: 1 }, /does not balance/],
    [{ type: 'sell', orderId: 'o', available: -1, sold: 1 }, /would make available negative/],
  ]) {
    const command = () => {
      draft.move(blankItem('a'), { type: 'set', available: 1 });
      draft.move(blankItem('b'), movement);
    };
    assert.throws(() => draft.atomically(command), breach);
  }
  const { items, ledger } = draft.toCommit().writes;
  assert.deepEqual([items, ledger], [[], []]);
});

test("the docs' checkout takes money only for a confirmed order", async () => {
  const stock = built.memoryStock();
  await stock.setItem('cap', { available: 1 });
  const moves = [];
  const attempt = (id, isAuthorized) => {
    const payments = {
      authorize: async () => isAuthorized,
      capture: () => moves.push(`capture ${id}`),
      release: () => moves.push(`release ${id}`),
    };
    return checkOut(stock, payments, { id, customer: 'ann', ...cap });
  };
  assert.deepEqual(
    [await attempt('a', false), await attempt('a', true), await attempt('b', true), await attempt('c', true)],
    ['declined', 'invalid-transition', 'paid', 'insufficient-stock'],
  );
  assert.deepEqual(moves, ['release a', 'capture b']);
});

test('the example reader mirrors the stock, and goes on from its saved cursor', async () => {
  const [stock, clock] = await onClock(2);
  const saved = [];
  async function mirrorUntil(count) {
    const stopping = new AbortController();
    const save = async (change, cursor) => saved.push({ cursor, ...change }) === count && stopping.abort();
    await assert.rejects(mirrorStock(stock, { cursor: saved.at(-1)?.cursor, save }, stopping.signal));
  }
  await stock.hold(cap);
  await mirrorUntil(3);
  clock.nowMs += 600_000;
  await stock.deleteItem('cap');
  await mirrorUntil(5);
  assert.deepEqual(
    saved.filter(({ sku }) => sku).map(({ available }) => available),
    [2, 1, undefined],
  );
  assert.deepEqual(
    (await stock.events()).events.slice(3).map(({ type }) => type),
    ['order.expired', 'item.deleted'],
  );
});
