import assert from 'node:assert/strict';
import { setImmediate } from 'node:timers/promises';
import { DEFERRED } from '../../lib/lock/index.ts';
import { audit } from '../../lib/stock/audit.ts';
import * as commands from '../../lib/stock/commands/index.ts';
import { decide } from '../../lib/stock/decide.ts';
import { outcomeUnknown, unavailable } from '../../lib/stock/errors.ts';
import { feedOf } from '../../lib/stock/feed.ts';
import { Loader } from '../../lib/stock/load.ts';
import { settle } from '../../lib/stock/settle.ts';
import { memoryStore } from '../../lib/stock/stores/memory.ts';
import { EXPIRY_PAGE } from '../../lib/stock/stores/store.ts';
import { Random } from '../../loadtest/random.ts';
import { inputMakers } from './commands.ts';
import { Model } from './model.ts';

const INVENTORY = 'main';
const KINDS = ['items', 'orders', 'tallies', 'receipts'];
const WRITERS = 3;
const GROUPS_EACH = 5;

/**
 * Runs writers on one in-memory store with no lock. The seed decides their commands, whose load or commit
 * comes next, which replies are lost, which records a load gets stale, whose note a writer finds, and how the clock moves. The model then
 * takes the commands one at a time in the order of their commits, and must give the same answers and counts.
 *
 * `weaken` is given each commit's guard, to show what happens without a part of it.
 */
export async function simulate(seed, weaken = (expect) => expect) {
  const random = new Random(String(seed));
  let nowMs = 1_000_000;
  const store = memoryStore(() => nowMs);
  const model = new Model();
  const seen = new Set();
  /** The calls that are on their way to the store. */
  const inFlight = [];
  const inTurn = (work) =>
    new Promise((resolve, reject) => inFlight.push(() => work().then(resolve, reject)));
  /** The lowest that the clock has stood since each job was sent. */
  const sentAtMs = new Map();
  /** For each job, the answers that the model gave whenever a commit included it. */
  const answers = new Map();
  const earlierLoads = [];
  const notes = [];

  async function load(inventory, wanted) {
    if (random.oneIn(100)) throw unavailable('down', 'The store is down');
    const snapshot = await store.load(inventory, wanted);
    earlierLoads.push(Object.fromEntries(KINDS.map((kind) => [kind, new Map(snapshot[kind])])));
    for (const kind of KINDS) {
      for (const key of snapshot[kind].keys()) {
        const old = random.oneIn(8) ? random.pick(earlierLoads)[kind] : undefined;
        if (old?.has(key)) snapshot[kind].set(key, old.get(key));
      }
    }
    // A full page that names only one hold, as when there are far more than one load can bring.
    if (snapshot.expiredHolds[0] && random.oneIn(3))
      snapshot.expiredHolds = Array(EXPIRY_PAGE).fill(snapshot.expiredHolds[0]);
    return snapshot;
  }

  async function commit({ expect, writes, isGuess }, { jobs, atMs: decidedAtMs }) {
    const verdict = await store.commit(INVENTORY, { expect: weaken(expect), writes, isGuess });
    if (isGuess) seen.add(verdict.found ? 'stale-guess' : 'committed-guess');
    if (isGuess && verdict === 'committed' && [...expect.tallies.values()].some(Boolean))
      seen.add('corrected-guess');
    if (verdict !== 'committed') return seen.add('stale') && verdict;
    const released = writes.ledger.flatMap(({ type, orderId }) => (type === 'expire' ? orderId : []));
    for (const id of new Set(released)) model.release(id, nowMs);
    for (const { type } of writes.ledger) seen.add(type);
    for (const job of jobs)
      answers.get(job).push(model.apply(job, { nowMs, decidedAtMs, sentAtMs: sentAtMs.get(job) }));
    return verdict;
  }

  async function serve(jobs, loader) {
    for (const job of jobs) {
      if (!answers.has(job)) answers.set(job, []);
      sentAtMs.set(job, nowMs);
    }
    const found = notes.at(-random.between(1, 2));
    const ageMs = random.between(0, 250);
    let decided = found && { jobs, atMs: found.loadedAt.storeMs + ageMs };
    const watchedLoader = {
      async load(...args) {
        const [loaded, pending] = [await loader.load(...args), args[1]];
        // Deciding is pure, so this shows which jobs the next commit will have in it.
        decided = {
          jobs: pending.slice(0, decide(pending, loaded).outcomes.length),
          atMs: loaded.snapshot.nowMs,
        };
        return loaded;
      },
    };
    const writer = {
      load: (inventory, wanted) => inTurn(() => load(inventory, wanted)),
      commit(_, changes) {
        const arrival = inTurn(commit.bind(null, changes, decided));
        if (!random.oneIn(8)) return arrival;
        // The reply is lost. The writer hears of that either after the commit or while it is still on its way.
        lateCommits.push(arrival);
        return (random.oneIn(2) ? arrival : Promise.resolve()).then(() =>
          Promise.reject(outcomeUnknown('lost')),
        );
      },
    };
    const clock = {
      now: () => nowMs,
      wallMs: () => (found?.loadedAt.wallMs ?? 0) + ageMs,
      sleep: () => inTurn(async () => {}),
    };
    const { results, note } = await settle(jobs, {
      writer,
      loader: watchedLoader,
      clock,
      limitMs: 20_000,
      note: found,
    });
    if (note) notes.push(note);
    for (const [index, result] of results.entries())
      endings.push([jobs[index], result, answers.get(jobs[index]).at(-1)]);
    return jobs.filter((_, index) => results[index] === DEFERRED);
  }

  const [endings, lateCommits, orderIds, sent] = [[], [], [], []];
  const makers = inputMakers(random, orderIds, () => nowMs);
  const urn = Object.entries(makers).flatMap(([command, [weight]]) => Array(weight).fill(command));

  function newJob(command = random.pick(urn), input = makers[command][1]()) {
    const id = `job ${sent.length}`;
    const job = { id, inventory: INVENTORY, command, input };
    if ('routeKey' in commands[command]) {
      const key = random.oneIn(10) ? `shared ${random.between(1, 2)}` : id;
      job.receipt = {
        key,
        fingerprint: JSON.stringify([command, input]),
        isKeyless: key === id && random.oneIn(3),
      };
    }
    if (commands[command].isPurchase) orderIds.push(id);
    sent.push(job);
    return job;
  }

  function nextJob() {
    const earlier = sent.at(-random.between(1, 4));
    if (!random.oneIn(6) || earlier.receipt?.isKeyless) return newJob();
    return sent[sent.push({ ...earlier, id: `job ${sent.length}` }) - 1];
  }

  const opening = ['a', 'b', 'c', 'a'].map((sku) =>
    newJob('setItem', { sku, available: random.between(2, 9) }),
  );
  const writers = Array.from({ length: WRITERS }, async (_, index) => {
    const loader = new Loader();
    let deferred = index === 0 ? opening : [];
    for (let group = 0; group < GROUPS_EACH; group++) {
      await inTurn(async () => {});
      deferred = await serve([...deferred, ...Array.from({ length: random.between(1, 3) }, nextJob)], loader);
    }
  });
  const finished = Promise.all(writers);
  finished.catch(() => {});

  while (inFlight.length > 0) {
    nowMs += random.oneIn(40) ? random.pick([-700, 1500, 6000]) : random.pick([0, 0, 1, 40, 150]);
    for (const [job, atMs] of sentAtMs) if (nowMs < atMs) sentAtMs.set(job, nowMs);
    inFlight.splice(random.between(0, inFlight.length - 1), 1)[0]();
    await setImmediate();
  }
  await Promise.all([finished, ...lateCommits]);

  for (const [job, result, expected] of endings) seen.add(check(job, result, expected, answers.get(job)));
  for (const item of await store.items(INVENTORY, '', 10))
    assert.deepEqual(withoutImport(item), model.describeItem(item.sku));
  const modelOrders = [...model.orders.keys()].sort().map((id) => model.describeOrder(id));
  assert.deepEqual((await store.orders(INVENTORY, '', 1000)).map(summaryOf), modelOrders);

  const { events } = await feedOf(store, INVENTORY).after(undefined, 1000);
  const followed = (kind, key) => [
    ...new Map(events.flatMap((event) => (event[kind] ? [[event[kind][key], event]] : []))).values(),
  ];
  assert.deepEqual(
    new Set(followed('order', 'id').map(({ order }) => summaryOf(order))),
    new Set(modelOrders),
  );
  assert.deepEqual(
    new Set(followed('item', 'sku').flatMap(({ type, item }) => (type === 'item.deleted' ? [] : inMs(item)))),
    new Set([...model.items.keys()].filter((sku) => model.has(sku)).map((sku) => model.shownItem(sku))),
  );
  await audit(store, INVENTORY, ({ sku, problem }) => assert.fail(`${sku}: ${problem}`));
  return seen;
}

const withoutImport = ({ importId: _, ...item }) => item;
const timeOf = (text) => text && Date.parse(text);
const inMs = (item) => ({
  ...item,
  saleStartsAt: timeOf(item.saleStartsAt),
  saleEndsAt: timeOf(item.saleEndsAt),
});

const summaryOf = ({ id, status, lines }) => ({
  id,
  status,
  units: Object.fromEntries(lines.map(({ sku, quantity, returned = 0 }) => [sku, quantity - returned])),
});

/** Holds what a caller was told against the model. Returns the kind of ending. */
function check(job, result, expected, everyAnswer) {
  const what = `${job.id}: ${job.command} ${JSON.stringify(job.input)}`;
  if (result === DEFERRED) return 'deferred';
  if (result instanceof Error) {
    if (!result.code) throw result;
    if (result.code !== 'outcome-unknown')
      assert.deepEqual(everyAnswer, [], `${what} was applied, but told ${result.code}`);
    return result.code;
  }
  const { value, refusal, replayed = false } = result;
  let actual = {};
  if (refusal) actual = { code: refusal.code };
  else if (Array.isArray(value)) actual = { verdicts: value };
  else if (value.lines) actual = { order: summaryOf(value) };
  else if (value.sku) actual = { item: inMs(value) };
  assert.deepEqual({ what, ...actual, replayed }, { what, replayed: false, ...expected });
  if (refusal && job.receipt)
    assert.ok(
      everyAnswer.every(({ code }) => code),
      `${what} was refused, and yet applied`,
    );
  return replayed ? 'replayed' : (refusal?.code ?? job.command);
}
