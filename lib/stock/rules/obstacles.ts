import type { Draft } from '../draft.ts';
import { type Problem, refusal, StockError } from '../errors.ts';
import { isoTime, type Scope, type StoredItem, scopeOf } from '../records.ts';

// What can keep a buyer from some units. These are values, so that a line may try another SKU instead.

export interface Obstacle {
  problem: Problem;
  /** Where an expired hold, once released, might clear it. */
  scopes?: Scope[];
}

export interface Want {
  item: StoredItem;
  quantity: number;
}

export function refuseIf(draft: Draft, obstacle: Obstacle | undefined): void {
  if (!obstacle) return;
  draft.requireNoExpiredHolds(obstacle.scopes ?? []);
  throw new StockError(obstacle.problem);
}

export function whyClosed(
  { paused, saleStartsAt, saleEndsAt }: StoredItem,
  clock: Pick<Draft, 'hasPassed'>,
): string | undefined {
  if (paused) return 'is paused';
  if (saleStartsAt !== null && !clock.hasPassed(saleStartsAt)) return `starts at ${isoTime(saleStartsAt)}`;
  return saleEndsAt !== null && clock.hasPassed(saleEndsAt) ? `ended at ${isoTime(saleEndsAt)}` : undefined;
}

/** `units` are wanted on top of what the customer has. The sale of each of `mustBeOpen` is checked first. */
export function obstacleTo(
  draft: Draft,
  units: Map<string, number>,
  customer: string | undefined,
  mustBeOpen: string[] = [],
): Obstacle | undefined {
  const wants: Want[] = [];
  for (const [sku, quantity] of units) if (quantity > 0) wants.push({ item: draft.item(sku), quantity });
  const limited = wants.filter(({ item }) => item.limitPerCustomer !== null);
  if (limited[0] && customer === undefined) {
    const { sku } = limited[0].item;
    throw refusal('invalid-request', `customer: is required, because "${sku}" has a limit per customer`, {
      sku,
    });
  }
  for (const sku of mustBeOpen) {
    const why = whyClosed(draft.item(sku), draft);
    if (why) return { problem: { code: 'not-on-sale', detail: `The sale of "${sku}" ${why}`, sku } };
  }
  for (const { item, quantity } of limited) {
    const { sku, limitPerCustomer: limit, held } = item;
    if (draft.tally(sku, customer as string) + quantity <= (limit as number)) continue;
    return {
      problem: { code: 'limit-exceeded', detail: `"${sku}" is limited to ${limit} per customer`, sku },
      scopes: held > 0 ? [scopeOf(sku, customer)] : [],
    };
  }
  return shortage(wants);
}

export function shortage(wants: Want[]): Obstacle | undefined {
  const short = wants.filter(
    ({ item, quantity }) => !item.unlimited && quantity > Math.max(0, item.available),
  );
  if (short.length === 0) return undefined;
  const lines = short.map(({ item: { sku, available }, quantity }) => ({
    sku,
    requested: quantity,
    available: Math.max(0, available),
  }));
  const detail = `Not enough of ${lines.map(({ sku }) => `"${sku}"`).join(', ')}`;
  const holdsCouldHelp = short.every(({ item, quantity }) => quantity <= item.available + item.held);
  return {
    problem: { code: 'insufficient-stock', detail, lines },
    scopes: holdsCouldHelp ? short.map(({ item }) => scopeOf(item.sku)) : [],
  };
}

/** After a count below `held`, the units on hand go to the holds that are confirmed first. */
export function shortfall(draft: Draft, units: Map<string, number>): Obstacle | undefined {
  return shortage(
    [...units].flatMap(([sku, quantity]) => {
      const item = draft.item(sku);
      return item.available < 0
        ? { item: { ...item, available: item.available + item.held, held: 0 }, quantity }
        : [];
    }),
  );
}
