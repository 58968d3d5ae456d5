import { entryRows, itemRows, orderDocument, parseOrder } from '../rows.ts';
import type { Commit, Snapshot, Wanted } from '../store.ts';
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

export function commitArguments({ expect, writes }: Commit, replicas: number): (string | number)[] {
  const { items, ledger, orders, tallies, receipts, addedHolds, removedHolds } = writes;
  const versions = [
    expect.items,
    expect.orders,
    expect.tallies,
    new Map(expect.absentReceipts.map((key) => [key, 0])),
  ];
  return packLists([
    [replicas, expect.fromMs, expect.untilMs, Math.sign(items.length + orders.length + receipts.size)],
    ...versions.flatMap((byKey) => [[...byKey.keys()], [...byKey.values()]]),
    removedHolds.map(holdMember),
    items.flatMap((item) => [item.sku, JSON.stringify(itemRows.toRow(item))]),
    ledger.flatMap((entry) => [entryField(entry.sku, entry.version), JSON.stringify(entryRows.toRow(entry))]),
    [...tallies].flat(),
    [...receipts].flatMap(([key, receipt]) => [key, JSON.stringify(receipt)]),
    orders.flatMap((order) => [order.id, orderDocument(order)]),
    items.flatMap(({ sku }) => (expect.items.get(sku) === 0 ? [0, sku] : [])),
    addedHolds.flatMap((hold) => [0, holdMember(hold)]),
    [...receipts.keys()].flatMap((key) => [0, key]),
    orders.flatMap(({ id }) => (expect.orders.get(id) === 0 ? id : [])),
  ]);
}
