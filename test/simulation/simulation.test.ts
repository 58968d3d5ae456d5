import assert from 'node:assert/strict';
import { test } from 'node:test';
import * as commands from '../../lib/stock/commands/index.ts';
import { simulate } from './simulate.ts';

/** A refusal rested on an order that the index named and the guard did not. */
const ONCE_FAILED = [20359];
const SEEDS = process.env.SEED
  ? [process.env.SEED]
  : [...Array(Number(process.env.SEEDS ?? 3000)).keys(), ...ONCE_FAILED];

test('racing writers with no lock give the answers and counts of some one-at-a-time order', async () => {
  const seen = new Set();
  for (const seed of SEEDS) {
    const kinds = await simulate(seed).catch((cause) => {
      throw new Error(`Repeat it with SEED=${seed}`, { cause });
    });
    for (const kind of kinds) seen.add(kind);
  }
  if (process.env.SEED) return;
  const writes = Object.keys(commands).filter((name) => commands[name].rule);
  const endings = `stale deferred replayed outcome-unknown unavailable expire return idempotency-mismatch unknown-item unknown-order
    invalid-request not-on-sale limit-exceeded insufficient-stock version-conflict hold-expired invalid-transition
    committed-guess stale-guess corrected-guess reacquire write-off item-in-use`;
  assert.deepEqual(
    [...writes, ...endings.split(/\s+/)].filter((kind) => !seen.has(kind)),
    [],
  );
});

const WITHOUT = {
  items: () => ({ items: new Map() }),
  orders: () => ({ orders: new Map() }),
  tallies: () => ({ tallies: new Map() }),
  receipts: () => ({ absentReceipts: [] }),
  'the start of its time': () => ({ fromMs: 0 }),
  'the end of its time': () => ({ untilMs: Infinity }),
  'the absence of items': ({ items }) => ({
    items: new Map([...items].filter(([, version]) => version > 0)),
  }),
  'the absence of orders': ({ orders }) => ({
    orders: new Map([...orders].filter(([, version]) => version > 0)),
  }),
  'the absence of tallies': ({ tallies }) => ({
    tallies: new Map([...tallies].filter(([, units]) => units > 0)),
  }),
};

for (const [part, remove] of Object.entries(WITHOUT)) {
  test(`the simulation fails when the guard leaves out ${part}`, {
    skip: Boolean(process.env.SEED),
  }, async () => {
    await assert.rejects(async () => {
      for (const seed of SEEDS) await simulate(seed, (expect) => ({ ...expect, ...remove(expect) }));
    });
  });
}
