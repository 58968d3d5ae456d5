import * as v from 'valibot';
import { write } from '../command.ts';
import { invalid, refusal } from '../errors.ts';
import type { Reader } from '../reader.ts';
import { itemSchema, itemView, MAX_STOCK, type StoredEntry, type StoredItem } from '../records.ts';
import { overwrite, readsOfItem } from '../rules/items.ts';
import { text, timestampMs, wholeNumber } from '../text.ts';

const LEDGER_PAGE = 10_000;
/** How far the caller's clock may be ahead of the store's. */
const CLOCK_SKEW_MS = 60_000;

/** What the ledger says of the time since a count was taken. */
interface Since {
  /** The units that were then on hand by the books. Absent if the stock has been overwritten since. */
  onHandThen?: number;
  supply: number;
}

const onHandOf = ({ available, held }: StoredItem): number => available + held;
/** Orders leave this as it is, write-offs aside. */
const supplyOf = (item: StoredItem): number => onHandOf(item) + item.sold;

/** Making an item unlimited overwrites its stock too. */
const isOverwrite = ({ type, availableDelta }: StoredEntry): boolean =>
  ['set', 'import', 'count', 'carried'].includes(type) || (type === 'configure' && availableDelta !== 0);

async function lookBack(reader: Reader, sku: string, countedAt: number): Promise<Since> {
  const item = (await reader.items([sku])).get(sku);
  // The rule refuses an unknown item, unless the request is a repeat.
  if (!item) return { supply: 0 };
  const supply = supplyOf(item);
  let onHandThen = onHandOf(item);
  for (let to = item.version; to > 0; to -= LEDGER_PAGE) {
    const entries = await reader.ledger({ sku, from: Math.max(1, to - LEDGER_PAGE + 1), to });
    for (const entry of entries.reverse()) {
      if (entry.at <= countedAt) return { onHandThen, supply };
      if (isOverwrite(entry)) return { supply };
      onHandThen -= entry.availableDelta + entry.heldDelta;
    }
  }
  return { supply };
}

export const countItem = write({
  routeKey: 'POST /items/{sku}/counts',
  summary: 'Record a count of the unsold units, held ones included',
  role: 'admin',
  fields: v.strictObject({
    onHand: wholeNumber(0, MAX_STOCK),
    reason: v.optional(text(255)),
    countedAt: v.optional(timestampMs),
  }),
  result: itemSchema,
  reads: readsOfItem,
  prepare: async (reader, { sku, countedAt }) =>
    countedAt === undefined ? undefined : lookBack(reader, sku, countedAt),
  rule(draft, { sku, onHand, reason, countedAt }, _, prepared) {
    const item = draft.item(sku);
    const since = prepared as Since | undefined;
    if (countedAt !== undefined && !draft.hasPassed(countedAt - CLOCK_SKEW_MS))
      throw invalid('countedAt', 'is in the future; check its time zone');
    if (item.unlimited)
      throw refusal('invalid-request', `"${sku}" is unlimited, so it has no stock to count`);
    if (since && since.onHandThen === undefined) {
      const detail = `The stock of "${sku}" has been set or counted since countedAt; count it again`;
      throw refusal('version-conflict', detail, { sku, currentVersion: item.version });
    }
    if (since && since.supply !== supplyOf(item))
      throw refusal('busy', 'The stock was corrected while this count was prepared. Nothing was changed');
    const onHandNow = Math.max(0, onHand + onHandOf(item) - (since?.onHandThen ?? onHandOf(item)));
    return itemView(
      overwrite(draft, item, { ...item, available: onHandNow - item.held, importId: null }, 'count', reason),
    );
  },
});
