import * as v from 'valibot';
import type { Reads } from '../command.ts';
import type { Draft } from '../draft.ts';
import { invalid } from '../errors.ts';
import {
  type Contents,
  type Line,
  lineSchema,
  MAX_STOCK,
  mergeLines,
  type StoredOrder,
  unitsOf,
  versionsOf,
} from '../records.ts';
import { partsOf, reachedBy, type TakesOf } from '../takes.ts';
import { skuSchema } from '../text.ts';
import { type Obstacle, obstacleTo, refuseIf } from './obstacles.ts';

// From the lines that a buyer asks for to the lines that an order gets.

const MAX_LINES = 100;
/** The items that an order looks at, that it changes, and that its lines take with repeats counted. */
const MAX_REACHED = 1000;
const MAX_CHANGED = 500;
const MAX_PARTS = 2000;

export type CartLine = Line | { anyOf: string[]; quantity: number };

const choiceSchema = v.strictObject({
  anyOf: v.pipe(v.array(skuSchema, 'must be an array'), v.minLength(1, 'must have at least one SKU')),
  quantity: lineSchema.entries.quantity,
});

export const listOf = <Entry>(line: v.GenericSchema<Entry>): v.GenericSchema<Entry[]> =>
  v.pipe(
    v.array(line, 'must be an array'),
    v.minLength(1, 'must have at least one line'),
    v.maxLength(MAX_LINES, `must have at most ${MAX_LINES} lines`),
  );

const skusOf = (lines: CartLine[]): string[] =>
  lines.flatMap((line) => ('sku' in line ? line.sku : line.anyOf));

// Choosing the schema lets an error name its field. With no input, as for OpenAPI, it is either.
const cartLine = v.lazy((line): v.GenericSchema<CartLine> => {
  if (line === undefined) return v.union([lineSchema, choiceSchema]);
  return 'anyOf' in Object(line) ? choiceSchema : lineSchema;
});

export const cartLines: v.GenericSchema<CartLine[]> = v.pipe(
  listOf(cartLine),
  v.check(
    (lines) => skusOf(lines).length <= MAX_REACHED,
    `must name at most ${MAX_REACHED} SKUs, repeats included`,
  ),
);

export const readsOfCart = ({ lines = [], customer }: { lines?: CartLine[]; customer?: string }): Reads => ({
  skus: skusOf(lines),
  customers: customer === undefined ? [] : [customer],
  reach: MAX_REACHED,
});

/** Of the reasons why no SKU can serve a line, the buyer hears the one that came nearest to a sale. */
const NEARNESS = ['not-on-sale', 'limit-exceeded', 'insufficient-stock'];

/** Chooses a SKU for each line, or refuses. The units of `hold`, which these lines replace, count as free. */
export function fillCart(draft: Draft, lines: CartLine[], customer?: string, hold?: StoredOrder): Contents {
  const takesOf: TakesOf = (sku) => draft.item(sku).takes;
  if (reachedBy(skusOf(lines), takesOf, MAX_REACHED).size > MAX_REACHED) {
    throw invalid('lines', `reach more than ${MAX_REACHED} items, with those that they take`);
  }

  function attempt(chosen: CartLine[]): { contents: Contents; obstacle?: Obstacle } {
    const merged = mergeLines(chosen.filter((line) => 'sku' in line));
    const growing: string[] = [];
    const parts = merged.map(({ sku, quantity }) => {
      // A line that does not grow keeps what it took.
      const index = hold?.lines.findIndex((line) => line.sku === sku && line.quantity >= quantity) ?? -1;
      if (index >= 0) return hold?.parts?.[index] ?? [];
      const taken = partsOf(sku, takesOf);
      growing.push(sku, ...taken.map((part) => part.sku));
      return taken;
    });
    const contents = { lines: merged, parts: parts.some(({ length }) => length > 0) ? parts : undefined };
    const units = unitsOf(contents);
    if (hold) for (const [sku, had] of unitsOf(hold)) units.set(sku, (units.get(sku) ?? 0) - had);
    return { contents, obstacle: obstacleTo(draft, units, customer, growing) };
  }

  // Lines that name their SKU go first, so that a choice never takes the unit that one of them needs.
  const chosen = [...lines];
  let { contents, obstacle } = attempt(chosen);
  for (const [index, line] of lines.entries()) {
    if (obstacle || 'sku' in line) continue;
    const obstacles: Obstacle[] = [];
    for (const sku of line.anyOf) {
      chosen[index] = { sku, quantity: line.quantity };
      ({ contents, obstacle } = attempt(chosen));
      if (!obstacle) break;
      obstacles.push(obstacle);
    }
    if (obstacle) obstacle = nearestOf(obstacles);
    else if (obstacles.length > 0) draft.requireNoExpiredHolds(nearestOf(obstacles).scopes ?? []);
  }
  refuseIf(draft, obstacle);
  assertBounded(contents, hold);
  return contents;
}

function nearestOf(obstacles: Obstacle[]): Obstacle {
  const nearness = ({ problem }: Obstacle): number => NEARNESS.indexOf(problem.code);
  const { problem } = obstacles.reduce((best, each) => (nearness(each) > nearness(best) ? each : best));
  return { problem, scopes: [...new Set(obstacles.flatMap(({ scopes = [] }) => scopes))] };
}

function assertBounded(contents: Contents, hold?: StoredOrder): void {
  if (!contents.parts && !hold) return;
  const units = unitsOf(contents);
  if (new Set([...units.keys(), ...(hold ? versionsOf(hold).keys() : [])]).size > MAX_CHANGED)
    throw invalid('lines', `would make the order touch more than ${MAX_CHANGED} items`);
  if ((contents.parts?.flat().length ?? 0) > MAX_PARTS)
    throw invalid('lines', `take more than ${MAX_PARTS} items, counted line by line`);
  if (Math.max(...units.values()) > MAX_STOCK)
    throw invalid('lines', `take more than ${MAX_STOCK} units of an item`);
}
