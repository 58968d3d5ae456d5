import { v7 as uuidv7 } from 'uuid';
import type { ImportRow } from '../../lib/stock/commands/import-rows.ts';
import { confirm, getItem, hold } from '../../lib/stock/commands/index.ts';
import type { Line } from '../../lib/stock/records.ts';
import { DEFAULT_INVENTORY } from '../../lib/stock/text.ts';
import { type Call, order, type Send } from '../client.ts';
import { untilAnswered } from '../driver.ts';

export interface Workload {
  inventories?: string[];
  items: ImportRow[];
  /** One operation of one client. Returns the units that it bought. */
  operate(send: Send, client: number): Promise<number>;
}

const PLENTY = 1_000_000_000;
const COLD_ITEMS = 10_000;
/** It sorts after the others, so that peers hold its lock for the shortest time. */
const HOT: ImportRow = { sku: 'hot', available: PLENTY };
const COLD = Array.from(
  { length: COLD_ITEMS },
  (_, index): ImportRow => ({ sku: `cold-${index}`, available: PLENTY }),
);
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

const replayedBefore = new Set<number>();

/** Peers run the first three. The rest need more than selling. */
export const WORKLOADS = {
  hot: { items: [HOT], operate: (send) => buy(send, [one('hot')]) },
  cart: { items: [HOT, ...COLD], operate: (send) => buy(send, [one('hot'), ...coldLines(2)]) },
  spread: { items: COLD, operate: (send) => buy(send, coldLines(1)) },
  wide: { items: COLD, operate: (send) => buy(send, coldLines(100)) },
  inventories: {
    inventories: INVENTORIES,
    items: [HOT],
    operate: (send, client) =>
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
    async operate(send, client) {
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
