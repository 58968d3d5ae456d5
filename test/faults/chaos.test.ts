import assert from 'node:assert/strict';
import { test } from 'node:test';
import { itemView, orderView } from '../../lib/stock/records.ts';
import { blankItem } from '../../lib/stock/rules/items.ts';
import { violations } from '../../loadtest/chaos/checker.ts';
import { Copy } from '../../loadtest/chaos/follower.ts';
import { OPENING_STOCK } from '../../loadtest/chaos/history.ts';
import { node } from '../support/commands.ts';

const chaos = (args) =>
  node('loadtest/chaos/main.ts', `--seed 7 --shoppers 30 --operations 1000 ${args}`.split(' '));

test('a short seeded run finds no violation on either store with either lock, or all strategies at once', async () => {
  const { code, stdout, stderr } = await chaos('--faults 6');
  assert.equal(code, 0, stdout + stderr);
  assert.equal(stdout.match(/^ {2}0 violations$/gm).length, 6);
});

test('the checker catches a store without its guard, and prints the seed', async () => {
  const { code, stdout } = await chaos('--faults 1 --store redis --strategy redis-lock --unguarded');
  assert.equal(code, 1);
  assert.match(stdout, /ledger adds up|would make \w+ negative/);
  assert.match(stdout, /--seed 7/);
});

test('the checker catches each broken promise in a history', () => {
  const found = (attempts, copies, later = []) => {
    const operation = {
      key: 'k',
      kind: 'order',
      orderId: 'o',
      lines: [{ sku: 'scarce', quantity: 1 }],
      attempts,
    };
    const laterStep = (step) => ({ ...operation, lines: [], attempts: [{ status: 200 }], ...step });
    const entry = (sku, type, available, sold) => ({
      sku,
      type,
      availableDelta: available,
      heldDelta: 0,
      soldDelta: sold,
      orderId: 'o',
    });
    const stock = Object.entries(OPENING_STOCK);
    const items = stock.map(([sku, units]) =>
      sku === 'scarce'
        ? { sku, available: units - copies, held: 0, sold: copies }
        : { sku, available: units, held: 0, sold: 0 },
    );
    const ledger = [
      ...stock.map(([sku, units]) => entry(sku, 'import', units, 0)),
      ...Array(copies).fill(entry('scarce', 'sell', -1, 1)),
    ];
    return [
      ...violations([operation, ...later.map(laterStep)], {
        items,
        ledger,
        orders: copies ? [{ id: 'o', status: 'confirmed', lines: operation.lines }] : [],
      }),
    ].join('\n');
  };
  assert.equal(found([{ status: 504 }, { status: 201, replayed: true }], 1), '');
  assert.match(found([{ status: 201 }], 0), /is lost/);
  assert.match(found([{ status: 201 }], 2), /exactly once/);
  for (const status of [409, 503]) assert.match(found([{ status }], 1), /no client was told/);
  assert.match(found([{ status: 503 }, { status: 201, replayed: true }], 1), /answered 503/);
  assert.match(found([{ status: 504 }, { status: 503 }], 0), /never settled/);
  assert.match(found([{ status: 409 }, { status: 201 }], 1), /no replay/);
  const after = (...later) => found([{ status: 201 }], 1, later);
  assert.match(
    after({ kind: 'hold' }, { kind: 'confirm' }, { kind: 'cancel' }),
    /was paid, and cancelled as unpaid/,
  );
  assert.match(
    after({ kind: 'return', lines: [{ sku: 'scarce', quantity: 2 }] }),
    /returned more than it bought/,
  );
  assert.match(
    after({ kind: 'amend', lines: [{ sku: 'plenty', quantity: 1 }] }),
    /lost a return or a change/,
  );
  assert.match(after({ kind: 'read order', seen: 'expired' }), /was shown as expired/);
  const read = {
    kind: 'read item',
    orderId: undefined,
    lines: [{ sku: 'scarce', quantity: 0 }],
    seen: { available: 99 },
  };
  assert.match(after(read), /counts that scarce never had/);
});

test('the follower catches an event that is missing, repeated or out of order', () => {
  const order = { id: 'o', version: 1, status: 'confirmed', lines: [{ sku: 'a', quantity: 1 }] };
  const item = { ...blankItem('a'), version: 2, sold: 1 };
  const [sold, moved] = [{ order: orderView(order) }, { item: itemView(item) }];
  const found = (...events) => {
    const copy = new Copy();
    for (const event of events) copy.apply(event);
    return [...copy.problems, ...copy.differencesFrom({ items: [item], orders: [order] })].join();
  };
  assert.equal(found(sold, moved), '');
  assert.match(found(sold), /wrong about a/);
  assert.match(found(moved), /has 0 of 1 orders/);
  assert.match(found(moved, sold), /do not explain/);
  assert.match(found(sold, sold, moved), /each change to order o once/);
  assert.match(found(sold, moved, moved), /repeated or late/);
});
