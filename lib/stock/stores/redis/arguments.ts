import { entryRows, itemRows, orderDocument, packBatch, parseOrder } from '../rows.ts';
import { type Commit, countNewOrders, numbered, type Snapshot, type Wanted } from '../store.ts';
import { entryField, holdMember, type LoadReply, packLists, parseHold } from './scripts.ts';

// Each list here is in the order in which its script reads or returns it.

export const loadArguments = ({
  items,
  orders,
  tallies,
  receipts,
  expiredHolds,
}: Wanted): (string | number)[] =>
  packLists([items, orders, tallies, receipts, expiredHolds].map((keys) => [...keys]));

export function toSnapshot(
  wanted: Wanted,
  [nowMs, items, orders, tallies, receipts, expired]: LoadReply,
): Snapshot {
  const found = <Key, Value>(
    keys: Set<Key>,
    texts: (string | null)[],
    parse: (text: string) => Value,
  ): Map<Key, Value | undefined> =>
    new Map(Array.from(keys, (key, index) => [key, texts[index] ? parse(texts[index]) : undefined]));
  return {
    nowMs: Number(nowMs),
    items: found(wanted.items, items, itemRows.parse),
    orders: found(wanted.orders, orders, parseOrder),
    tallies: found(wanted.tallies, tallies, Number),
    receipts: found(wanted.receipts, receipts, JSON.parse),
    expiredHolds: expired.map(parseHold),
  };
}

export function commitArguments(commit: Commit, replicas: number): (string | number)[] {
  const { expect, writes } = commit;
  const { items, ledger, orders, tallies, receipts, addedHolds, removedHolds } = writes;
  const batches = numbered(writes.events);
  const hasWrites = Object.values(writes).some((list) => (list instanceof Map ? list.size : list.length) > 0);
  const versions = [
    expect.items,
    expect.orders,
    expect.tallies,
    new Map(expect.absentReceipts.map((key) => [key, 0])),
  ];
  return packLists([
    [
      replicas,
      expect.fromMs,
      expect.untilMs,
      expect.task ?? '',
      Number(hasWrites),
      batches.at(-1)?.last ?? 0,
      countNewOrders(commit),
    ],
    ...versions.flatMap((byKey) => [[...byKey.keys()], [...byKey.values()]]),
    removedHolds.map(holdMember),
    (writes.removedOrders ?? []).map(({ id }) => id),
    (writes.removedEntries ?? []).map(({ sku, version }) => entryField(sku, version)),
    (writes.removedEvents ?? []).map(({ last }) => `${last}-0`),
    items.flatMap((item) => [item.sku, JSON.stringify(itemRows.toRow(item))]),
    ledger.flatMap((entry) => [entryField(entry.sku, entry.version), JSON.stringify(entryRows.toRow(entry))]),
    [...tallies].flat(),
    [...receipts].flatMap(([key, receipt]) => [key, JSON.stringify(receipt)]),
    orders.flatMap((order) => [order.id, orderDocument(order)]),
    items.flatMap(({ sku }) => (expect.items.get(sku) ? [] : [0, sku])),
    addedHolds.flatMap((hold) => [0, holdMember(hold)]),
    [...receipts.keys()].flatMap((key) => [0, key]),
    batches.flatMap((batch) => [batch.last, packBatch(batch)]),
  ]);
}
