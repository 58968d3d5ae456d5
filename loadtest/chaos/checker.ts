import type { Counts, StoredEntry, StoredItem, StoredOrder } from '../../lib/stock/records.ts';
import {
  isAnswer,
  isInDoubt,
  isRead,
  type Kind,
  LIMIT,
  OPENING_STOCK,
  type Operation,
  TAKES,
} from './history.ts';

// This file imports only types from lib/, so that a mistake in the rules cannot hide itself here.

/** One inventory as its store has it, after the sale has ended and every hold has run out. */
export interface Books {
  items: StoredItem[];
  orders: StoredOrder[];
  ledger: StoredEntry[];
}

/** An order as its client was led to believe it stands. */
interface Belief {
  /** The kinds of the commands on it that succeeded, in whatever order. */
  did: Set<Kind>;
  customer?: string;
  /** By the SKUs of its lines. */
  units: Map<string, number>;
  /** How many items it took when it was placed. */
  itemsAtFirst: number;
  seen: Set<unknown>;
}

const succeeded = ({ attempts }: Operation): boolean =>
  attempts.some(({ status }) => status === 200 || status === 201);

function groupBy<Entry>(
  entries: Entry[],
  keyOf: (entry: Entry) => string | undefined,
): Map<string | undefined, Entry[]> {
  const groups = new Map<string | undefined, Entry[]>();
  for (const entry of entries) if (!groups.get(keyOf(entry))?.push(entry)) groups.set(keyOf(entry), [entry]);
  return groups;
}

function addTo<Key>(totals: Map<Key, number>, key: Key, amount: number): void {
  totals.set(key, (totals.get(key) ?? 0) + amount);
}

export function withTaken(lines: Iterable<[sku: string, quantity: number]>): Map<string, number> {
  const units = new Map<string, number>();
  for (const [sku, quantity] of lines) {
    addTo(units, sku, quantity);
    for (const taken of TAKES[sku] ?? []) addTo(units, taken.sku, quantity * taken.quantity);
  }
  return units;
}

const pairsOf = ({ lines }: Operation): [string, number][] =>
  lines.map(({ sku, quantity }) => [sku, quantity]);

export function* violations(history: Operation[], books: Books): Generator<string> {
  const successes = history.filter(succeeded);
  const beliefs = beliefsOf(successes);
  const ledgers = groupBy(books.ledger, ({ sku }) => sku);
  const onItems = groupBy(successes, ({ orderId, lines }) => (orderId ? undefined : lines[0]?.sku));
  const promised = new Map<string, number>();
  for (const belief of beliefs.values()) {
    if (statusOf(belief) === 'confirmed')
      for (const [sku, units] of withTaken(belief.units)) addTo(promised, sku, units);
  }
  const supplied = new Map(Object.entries(OPENING_STOCK));
  for (const operation of successes) {
    if (operation.kind === 'restock')
      for (const [sku, units] of pairsOf(operation)) addTo(supplied, sku, units);
    if (operation.kind === 'write-off')
      for (const [sku, units] of withTaken(pairsOf(operation))) addTo(supplied, sku, -units);
  }
  for (const { sku, type, availableDelta } of books.ledger)
    if (type === 'count') addTo(supplied, sku, availableDelta);
  for (const item of books.items) {
    yield* inLedger(item, ledgers.get(item.sku) ?? [], onItems.get(item.sku) ?? []);
    yield* inCounts(item, supplied.get(item.sku) ?? 0, promised.get(item.sku) ?? 0);
  }
  if (books.items.length !== Object.keys(OPENING_STOCK).length) yield 'an item is missing';
  yield* inOrders(beliefs, books);
  yield* inRestocks(history, books);
  for (const operation of history) yield* inAnswers(operation);
}

function* inAnswers(operation: Operation): Generator<string> {
  const { key, attempts } = operation;
  const surprise = attempts.find(({ status }) => ![0, 200, 201, 409, 503, 504].includes(status));
  if (surprise) yield `${key} got ${surprise.status} ${surprise.code}`;
  if (isRead(operation)) return;
  const answers = attempts.filter(isAnswer);
  const [first] = answers;
  if (!first && attempts.some(isInDoubt)) yield `${key} was never settled by its retries`;
  if (first?.replayed && !attempts.slice(0, attempts.indexOf(first)).some(isInDoubt)) {
    yield `${key} was applied by an attempt that was answered 503`;
  }
  if (answers.slice(1).some(({ digest, replayed }) => digest !== first?.digest || !replayed)) {
    yield `${key} got an answer that is no replay of its first`;
  }
}

function beliefsOf(successes: Operation[]): Map<string, Belief> {
  const beliefs = new Map<string, Belief>();
  for (const operation of successes) {
    const { kind, orderId, lines, customer, seen } = operation;
    if (!orderId) continue;
    const belief = beliefs.get(orderId) ?? {
      did: new Set(),
      customer,
      units: new Map(),
      itemsAtFirst: withTaken(pairsOf(operation)).size,
      seen: new Set(),
    };
    beliefs.set(orderId, belief);
    belief.did.add(kind);
    belief.seen.add(seen);
    if (kind === 'amend') belief.units.clear();
    const sign = kind === 'return' || kind === 'write-off' ? -1 : 1;
    for (const { sku, quantity } of lines) addTo(belief.units, sku, sign * quantity);
  }
  return beliefs;
}

const wasPaid = ({ did }: Belief): boolean => did.has('order') || did.has('confirm') || did.has('reacquire');

function statusOf(belief: Belief): string {
  if (belief.did.has('cancel') || belief.did.has('refund')) return 'cancelled';
  return wasPaid(belief) ? 'confirmed' : 'expired';
}

function* inOrders(beliefs: Map<string, Belief>, { orders, ledger }: Books): Generator<string> {
  const stored = new Map(orders.map((order) => [order.id, order]));
  const takings = new Map<string | null, number>();
  for (const { type, orderId } of ledger) if (type === 'sell' || type === 'hold') addTo(takings, orderId, 1);
  for (const id of new Set([...stored.keys(), ...takings.keys()])) {
    if (!beliefs.has(id ?? '')) yield `order ${id} exists, but no client was told of it`;
  }
  const perCustomer = new Map<string | undefined, number>();
  for (const [id, belief] of beliefs) {
    const { did, units, seen } = belief;
    const { status = 'lost', lines = [] } = stored.get(id) ?? {};
    if (status !== statusOf(belief)) yield `order ${id} should be ${statusOf(belief)}, but is ${status}`;
    if (takings.get(id) !== belief.itemsAtFirst) yield `order ${id} is not in the ledger exactly once`;
    if ([...units.values()].some((kept) => kept < 0)) yield `order ${id} returned more than it bought`;
    if (
      lines.length !== units.size ||
      lines.some(({ sku, quantity, returned = 0 }) => quantity - returned !== units.get(sku))
    )
      yield `order ${id} has lost a return or a change`;
    if (did.has('hold') && wasPaid(belief) && did.has('cancel') && !did.has('refund'))
      yield `order ${id} was paid, and cancelled as unpaid`;
    if (!wasPaid(belief) && (did.has('return') || did.has('write-off') || seen.has('confirmed')))
      yield `order ${id} acted as paid without a confirm`;
    if (seen.has('expired') && !did.has('reacquire') && status !== 'expired')
      yield `order ${id} was shown as expired, but is ${status}`;
    if (status === 'confirmed') addTo(perCustomer, belief.customer, withTaken(units).get('limited') ?? 0);
  }
  for (const [customer, units] of perCustomer)
    if (units > LIMIT) yield `${customer} has ${units}, past the limit`;
}

function* inRestocks(history: Operation[], { ledger }: Books): Generator<string> {
  const applied = new Map<string | null, number>();
  for (const { reason } of ledger) addTo(applied, reason, 1);
  for (const operation of history.filter(({ kind }) => kind === 'restock' || kind === 'count')) {
    const times = applied.get(operation.key) ?? 0;
    if (times !== Number(succeeded(operation)))
      yield `${operation.kind} ${operation.key} was applied ${times} times`;
  }
}

/** Replays the ledger. Whoever was shown a version must have been shown that version's counts. */
function* inLedger(item: StoredItem, ledger: StoredEntry[], operations: Operation[]): Generator<string> {
  const shown = groupBy(operations, ({ seen }) => String(Object(seen).version));
  const counts: Counts = { available: 0, held: 0, sold: 0 };
  const differs = (other: Counts): boolean =>
    counts.available !== other.available || counts.held !== other.held || counts.sold !== other.sold;
  let lowest = 0;
  let isPaused = false;
  for (const { type, version, availableDelta, heldDelta, soldDelta } of ledger) {
    counts.available += availableDelta;
    counts.held += heldDelta;
    counts.sold += soldDelta;
    lowest = Math.min(lowest, counts.available + counts.held, counts.held, counts.sold);
    if (availableDelta < 0 && type !== 'count') lowest = Math.min(lowest, counts.available);
    if (isPaused && availableDelta < 0 && type !== 'reacquire')
      yield `${item.sku} was sold while paused, at version ${version}`;
    for (const { key, kind, lines, seen } of shown.get(String(version)) ?? []) {
      if (differs(seen as Counts)) yield `${key} was shown counts that ${item.sku} never had`;
      if (kind === 'count' && counts.available + counts.held !== lines[0]?.quantity)
        yield `${key} did not leave what it counted`;
      if (kind === 'pause' || kind === 'resume') isPaused = kind === 'pause';
    }
  }
  if (lowest < 0) yield `${item.sku} was oversold by ${-lowest} at some point`;
  if (differs(item)) yield `${item.sku} does not match its ledger`;
}

function* inCounts(
  { sku, available, held, sold }: StoredItem,
  supplied: number,
  promised: number,
): Generator<string> {
  if (promised > supplied) yield `${sku} is oversold: ${promised} promised of ${supplied}`;
  if (sold !== promised || held !== 0 || available !== supplied - promised) {
    yield `${sku} has ${available} available, ${held} held and ${sold} sold, but clients bought ${promised} of ${supplied}`;
  }
}
