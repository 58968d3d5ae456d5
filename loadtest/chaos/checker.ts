import type { Item, LedgerEntry, Order } from '../../lib/stock/model.ts';
import { isAnswer, isInDoubt, LIMIT, OPENING_STOCK, type Operation } from './history.ts';

// This file imports only types from lib/, so that a mistake in the rules cannot hide itself here.

/** One inventory as its store has it, after the sale has ended and every hold has run out. */
export interface Books {
  items: Item[];
  orders: Order[];
  ledger: LedgerEntry[];
}

/** An order as its client was led to believe it stands. */
interface Belief {
  status: string;
  customer?: string;
  units: Map<string, number>;
}

const succeeded = ({ attempts }: Operation): boolean =>
  attempts.some(({ status }) => status === 200 || status === 201);
const sum = (numbers: number[]): number => numbers.reduce((total, each) => total + each, 0);

export function* violations(history: Operation[], books: Books): Generator<string> {
  const beliefs = beliefsOf(history);
  for (const item of books.items) {
    yield* inLedger(item, books);
    yield* inCounts(item, history, beliefs);
  }
  if (books.items.length !== Object.keys(OPENING_STOCK).length) yield 'an item is missing';
  yield* inOrders(beliefs, books);
  yield* inRestocks(history, books);
  for (const operation of history) yield* inAnswers(operation);
}

function* inAnswers({ key, attempts }: Operation): Generator<string> {
  const answers = attempts.filter(isAnswer);
  const [first] = answers;
  const surprise = attempts.find(({ status }) => ![0, 200, 201, 409, 503, 504].includes(status));
  if (surprise) yield `${key} got ${surprise.status} ${surprise.code}`;
  if (!first && attempts.some(isInDoubt)) yield `${key} was never settled by its retries`;
  if (first?.replayed && !attempts.slice(0, attempts.indexOf(first)).some(isInDoubt)) {
    yield `${key} was applied by an attempt that was answered 503`;
  }
  if (answers.slice(1).some(({ digest, replayed }) => digest !== first?.digest || !replayed)) {
    yield `${key} got an answer that is no replay of its first`;
  }
}

function beliefsOf(history: Operation[]): Map<string, Belief> {
  const beliefs = new Map<string, Belief>();
  for (const { kind, orderId = '', lines, customer } of history.filter(succeeded)) {
    const belief = beliefs.get(orderId);
    if (kind === 'order' || kind === 'hold') {
      const units = new Map(lines.map(({ sku, quantity }) => [sku, quantity]));
      beliefs.set(orderId, { status: kind === 'order' ? 'confirmed' : 'expired', customer, units });
    } else if (belief && kind === 'return') {
      for (const { sku, quantity } of lines) belief.units.set(sku, (belief.units.get(sku) ?? 0) - quantity);
    } else if (belief) {
      belief.status = kind === 'confirm' ? 'confirmed' : 'cancelled';
    }
  }
  return beliefs;
}

const unitsKept = ({ status, units }: Belief, sku: string): number =>
  status === 'confirmed' ? (units.get(sku) ?? 0) : 0;

function* inOrders(beliefs: Map<string, Belief>, { orders, ledger }: Books): Generator<string> {
  const stored = new Map(orders.map((order) => [order.id, order]));
  const takings = new Map<string | null, number>();
  for (const { type, orderId } of ledger) {
    if (type === 'sell' || type === 'hold') takings.set(orderId, (takings.get(orderId) ?? 0) + 1);
  }
  for (const id of new Set([...stored.keys(), ...takings.keys()])) {
    if (!beliefs.has(id ?? '')) yield `order ${id} exists, but no client was told of it`;
  }
  const perCustomer = new Map<string | undefined, number>();
  for (const [id, belief] of beliefs) {
    const status = stored.get(id)?.status ?? 'lost';
    if (status !== belief.status) yield `order ${id} should be ${belief.status}, but is ${status}`;
    if (takings.get(id) !== belief.units.size) yield `order ${id} is not in the ledger exactly once`;
    if ([...belief.units.values()].some((units) => units < 0))
      yield `order ${id} returned more than it bought`;
    perCustomer.set(belief.customer, (perCustomer.get(belief.customer) ?? 0) + unitsKept(belief, 'limited'));
  }
  for (const [customer, units] of perCustomer)
    if (units > LIMIT) yield `${customer} has ${units}, past the limit`;
}

function* inRestocks(history: Operation[], { ledger }: Books): Generator<string> {
  const applied = new Map<string | null, number>();
  for (const { reason } of ledger) applied.set(reason, (applied.get(reason) ?? 0) + 1);
  for (const operation of history.filter(({ kind }) => kind === 'restock')) {
    const times = applied.get(operation.key) ?? 0;
    if (times !== Number(succeeded(operation))) yield `restock ${operation.key} was applied ${times} times`;
  }
}

function* inLedger(item: Item, { ledger }: Books): Generator<string> {
  const counts = { available: 0, held: 0, sold: 0 };
  let lowest = 0;
  for (const entry of ledger.filter(({ sku }) => sku === item.sku)) {
    counts.available += entry.available;
    counts.held += entry.held;
    counts.sold += entry.sold;
    lowest = Math.min(lowest, counts.available, counts.held, counts.sold);
  }
  if (lowest < 0) yield `${item.sku} was oversold by ${-lowest} at some point`;
  if (counts.available !== item.available || counts.held !== item.held || counts.sold !== item.sold) {
    yield `${item.sku} does not match its ledger`;
  }
}

function* inCounts(
  { sku, available, held, sold }: Item,
  history: Operation[],
  beliefs: Map<string, Belief>,
): Generator<string> {
  const restocked = history
    .filter((operation) => operation.kind === 'restock' && succeeded(operation))
    .flatMap(({ lines }) => lines);
  const supplied =
    (OPENING_STOCK[sku] ?? 0) + sum(restocked.map((line) => (line.sku === sku ? line.quantity : 0)));
  const promised = sum([...beliefs.values()].map((belief) => unitsKept(belief, sku)));
  if (promised > supplied) yield `${sku} is oversold: ${promised} promised of ${supplied}`;
  if (sold !== promised || held !== 0 || available !== supplied - promised) {
    yield `${sku} has ${available} available, ${held} held and ${sold} sold, but clients bought ${promised} of ${supplied}`;
  }
}
