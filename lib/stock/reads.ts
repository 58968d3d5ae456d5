import { nowMs } from '../clock.ts';
import type { Invocation } from '../lock/options.ts';
import { ALL, type Item, type LedgerEntry, type Order, scopeOf } from './model.ts';
import type { Expiry } from './rules/decide.ts';
import { hasRunOut } from './rules/orders.ts';
import { type StockStore, wanting } from './store.ts';
import type { Submit } from './strategies.ts';

export interface Stock {
  store: StockStore;
  submit: Submit;
}

export interface Page<Entry> {
  entries: Entry[];
  /** The entry to go on from, when there are more. */
  last?: Entry;
}

/** How long a read goes on releasing a backlog of expired holds before it answers with what there is. */
const EXPIRY_BUDGET_MS = 1000;

/** Releases expired holds, page after page, until none is left or the time is up. */
export async function releaseExpired(
  { submit }: Stock,
  inventory: string,
  { skus = [], orderIds = [] }: { skus?: string[]; orderIds?: string[] },
  untilMs: number,
  context?: Invocation,
): Promise<Expiry> {
  const total = { expired: 0, more: false };
  do {
    const outcome = await submit({ inventory, action: { type: 'expire', skus, orderIds } }, context);
    const { expired, more } = (outcome as { value: Expiry }).value;
    total.expired += expired;
    total.more = more;
  } while (total.more && nowMs() < untilMs);
  return total;
}

/** Reads from one inventory. They take no lock unless they find an expired hold, which they release first. */
export class Reader {
  readonly #stock: Stock;
  readonly #inventory: string;
  readonly #context?: Invocation;

  constructor(stock: Stock, inventory: string, context?: Invocation) {
    this.#stock = stock;
    this.#inventory = inventory;
    this.#context = context;
  }

  async item(sku: string): Promise<Item | undefined> {
    return (await this.itemsBySku([sku])).get(sku);
  }

  async itemsBySku(skus: string[]): Promise<Map<string, Item>> {
    const { store } = this.#stock;
    const wanted = { skus: new Set(skus) };
    const expiredForSkus = new Set(skus.map((sku) => scopeOf(sku, ALL)));
    const { snapshot } = await store.load(this.#inventory, wanting({ ...wanted, expiredForSkus }));
    if (snapshot.orders.size === 0) return snapshot.items;
    await this.#release({ skus });
    return (await store.load(this.#inventory, wanting(wanted))).snapshot.items;
  }

  async items(afterSku: string, limit: number): Promise<Page<Item>> {
    const found = await this.#stock.store.items(this.#inventory, afterSku, limit + 1);
    const page = found.slice(0, limit);
    const withHolds = page.filter((item) => item.held > 0).map((item) => item.sku);
    const fresh = withHolds.length > 0 ? await this.itemsBySku(withHolds) : undefined;
    return {
      entries: page.map((item) => fresh?.get(item.sku) ?? item),
      last: found.length > limit ? page.at(-1) : undefined,
    };
  }

  async order(id: string): Promise<Order | undefined> {
    const { snapshot } = await this.#stock.store.load(this.#inventory, wanting({ orderIds: new Set([id]) }));
    const order = snapshot.orders.get(id);
    if (!order || !hasRunOut(order, snapshot.nowMs)) return order;
    await this.#release({ orderIds: [id] });
    return this.order(id);
  }

  async ledger(sku: string, afterVersion: number, limit: number): Promise<Page<LedgerEntry> | undefined> {
    const version = (await this.item(sku))?.version;
    if (version === undefined) return undefined;
    const to = Math.min(afterVersion + limit, version);
    const entries = await this.#stock.store.ledger(this.#inventory, [{ sku, from: afterVersion + 1, to }]);
    return { entries, last: to < version ? entries.at(-1) : undefined };
  }

  #release(which: { skus?: string[]; orderIds?: string[] }): Promise<Expiry> {
    return releaseExpired(this.#stock, this.#inventory, which, nowMs() + EXPIRY_BUDGET_MS, this.#context);
  }
}

/** Every item of an inventory, a page at a time. */
export async function* itemPages(page: (afterSku: string) => Promise<Item[]>): AsyncGenerator<Item[]> {
  for (let items = await page(''); items.length > 0; items = await page((items.at(-1) as Item).sku))
    yield items;
}
