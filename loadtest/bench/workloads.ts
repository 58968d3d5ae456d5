import { v7 as uuidv7 } from 'uuid';
import type { ImportRow } from '../../lib/stock/commands/import-rows.ts';
import { availability, cancel, confirm, deduct, getItem, hold } from '../../lib/stock/commands/index.ts';
import type { Line } from '../../lib/stock/records.ts';
import { DEFAULT_INVENTORY } from '../../lib/stock/text.ts';
import { type Call, order, type Send } from '../client.ts';
import { untilAnswered } from '../driver.ts';

export interface Workload {
  inventories?: string[];
  items: ImportRow[];
  /** It ends after this many operations rather than after a time, and must then have sold `sells` units. */
  operations?: number;
  sells?: number;
  /** Its latencies are those that it adds to `timedMs`, and not those of whole operations. */
  timesItself?: true;
  /** One operation of one client. Returns the units that it bought. */
  operate(send: Send, by: { client: number; timedMs: number[] }): Promise<number>;
}

const PLENTY = 1_000_000_000;
const COLD_ITEMS = 10_000;
/** It sorts after the others, so that peers hold its lock for the shortest time. */
const HOT: ImportRow = { sku: 'hot', available: PLENTY };
const COLD = Array.from(
  { length: COLD_ITEMS },
  (_, index): ImportRow => ({ sku: `cold-${index}`, available: PLENTY }),
);
const SIZES = Array.from({ length: 12 }, (_, index) => `size-${index}`);
const INVENTORIES = Array.from({ length: 32 }, (_, index) => `shop-${index}`);

const one = (sku: string): Line => ({ sku, quantity: 1 });

function coldLines(count: number): Line[] {
  const skus = new Set<string>();
  while (skus.size < count) skus.add(`cold-${Math.floor(Math.random() * COLD_ITEMS)}`);
  return [...skus].map(one);
}

async function expect(send: Send, call: Call, statusCode: number): Promise<string> {
  const response = await untilAnswered(send, call);
  if (response.statusCode !== statusCode) throw new Error(`Expected ${statusCode}, got ${response.body}`);
  return response.body;
}

async function buy(send: Send, lines: Line[], query?: Call['query']): Promise<number> {
  await expect(send, { ...order(lines, uuidv7()), query }, 201);
  return lines.length;
}

/** An order that takes nothing. */
export const connect = (send: Send): Promise<unknown> => untilAnswered(send, order([one('absent')]));

/** The order, or nothing if it was refused. */
async function tryToOrder(send: Send, call: Call): Promise<{ id: string } | undefined> {
  const { statusCode, body } = await untilAnswered(send, { ...call, idempotencyKey: uuidv7() });
  if (statusCode !== 201 && statusCode !== 409) throw new Error(`Expected 201 or 409, got ${body}`);
  return statusCode === 201 ? JSON.parse(body) : undefined;
}

const oneIn = (count: number): boolean => Math.random() * count < 1;
const replayedBefore = new Set<number>();
/** By client. */
const lastKeys = new Map<number, string>();

/** Peers that sell run the first four. The rest need more than that. */
export const WORKLOADS = {
  hot: { items: [HOT], operate: (send) => buy(send, [one('hot')]) },
  cart: { items: [HOT, ...COLD], operate: (send) => buy(send, [one('hot'), ...coldLines(2)]) },
  spread: { items: COLD, operate: (send) => buy(send, coldLines(1)) },
  'run-out': {
    items: [{ ...HOT, available: 70 }, ...COLD.slice(0, 1)],
    operations: 120,
    sells: 140,
    operate: async (send) => ((await tryToOrder(send, order([one('hot'), one('cold-0')]))) ? 2 : 0),
  },
  drop: {
    items: [{ ...HOT, available: 1000, limitPerCustomer: 1 }],
    operations: 50_000,
    sells: 1000,
    timesItself: true,
    async operate(send, { timedMs }) {
      await expect(send, { route: availability, query: { sku: 'hot' } }, 200);
      const held = await tryToOrder(send, { route: hold, body: { lines: [one('hot')], customer: uuidv7() } });
      if (!held) return 0;
      const [pays, startMs] = [!oneIn(5), performance.now()];
      await expect(
        send,
        { route: pays ? confirm : cancel, params: { id: held.id }, idempotencyKey: uuidv7() },
        200,
      );
      if (pays) timedMs.push(performance.now() - startMs);
      return Number(pays);
    },
  },
  retries: {
    items: [HOT],
    async operate(send, { client }) {
      const isRetry = lastKeys.has(client) && oneIn(10);
      if (!isRetry) lastKeys.set(client, uuidv7());
      await expect(send, order([one('hot')], lastKeys.get(client)), 201);
      return Number(!isRetry);
    },
  },
  limits: {
    items: [{ ...HOT, limitPerCustomer: 1e6 }],
    operate(send, { client }) {
      const body = { lines: [one('hot')], customer: oneIn(10) ? `regular ${client}` : uuidv7() };
      return expect(send, { route: deduct, body, idempotencyKey: uuidv7() }, 201).then(() => 1);
    },
  },
  takes: {
    items: [HOT, ...SIZES.map((sku) => ({ sku, available: PLENTY, takes: [one('hot')] }))],
    operate: (send) =>
      buy(send, [one(SIZES[Math.floor(Math.random() * SIZES.length)] as string)]).then(() => 2),
  },
  wide: { items: COLD, operate: (send) => buy(send, coldLines(100)) },
  inventories: {
    inventories: INVENTORIES,
    items: [HOT],
    operate: (send, { client }) =>
      buy(send, [one('hot')], { inventory: INVENTORIES[client % INVENTORIES.length] as string }),
  },
  'hold-confirm': {
    items: [{ ...HOT, limitPerCustomer: 1 }],
    async operate(send) {
      const body = { lines: [one('hot')], customer: uuidv7() };
      const { id } = JSON.parse(await expect(send, { route: hold, body, idempotencyKey: uuidv7() }, 201));
      await expect(send, { route: confirm, params: { id }, idempotencyKey: uuidv7() }, 200);
      return 1;
    },
  },
  'sold-out': {
    items: [{ sku: 'gone', available: 0 }],
    operate: (send) => expect(send, order([one('gone')], uuidv7()), 409).then(() => 0),
  },
  replay: {
    items: [HOT],
    async operate(send, { client }) {
      await expect(send, order([one('hot')], `client-${client}`), 201);
      return Number(replayedBefore.size < replayedBefore.add(client).size);
    },
  },
  read: {
    items: [HOT],
    operate: (send) => expect(send, { route: getItem, params: { sku: 'hot' } }, 200).then(() => 0),
  },
} satisfies Record<string, Workload>;

/** Hand-offs alone, by their permits: one key, around an undelayed INCR and DECR that count who is inside. */
export const LOCK_WORKLOADS = { lock: 1, semaphore: 5 };
export const INSIDE_KEY = 'inside';

export type WorkloadName = keyof typeof WORKLOADS | keyof typeof LOCK_WORKLOADS;

export const isLockAlone = (name: WorkloadName): name is keyof typeof LOCK_WORKLOADS =>
  name in LOCK_WORKLOADS;

export const inventoriesOf = (workload: Omit<Workload, 'operate'>): string[] =>
  workload.inventories ?? [DEFAULT_INVENTORY];
