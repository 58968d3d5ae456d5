import type { EventEmitter } from 'node:events';
import { within } from '../../clock.ts';
import { connected, REPLY_TIMEOUT_MS, type RedisClient, taggedNames } from '../../db/redis.ts';
import type { Order } from '../model.ts';
import { entryToRow, itemToRow, parseEntry, parseItem } from '../rows.ts';
import {
  type Changes,
  COMMIT_WINDOW_MS,
  EXPIRY_PAGE,
  isEmpty,
  isFailure,
  type Snapshot,
  StockFailure,
  type StockStore,
  type Wanted,
} from '../store.ts';
import { assertDurable } from './durability.ts';
import * as scripts from './scripts.ts';

const ORDER_PAGE = 2000;
const REPLICA_TIMEOUT_MS = 1000;
/** Errors with which Redis turns a script away before its first write. */
const REFUSAL = /^(READONLY|OOM|NOREPLICAS|LOADING|MISCONF|MASTERDOWN|CLUSTERDOWN)\b/;

/** `redis` must not resend commands, and is the store's alone, because WAIT blocks its connection. */
export function redisStore(redis: RedisClient, identity: string, providerPersists: boolean): StockStore {
  let checked: Promise<void> | undefined;
  const checkAgain = (): void => {
    checked = undefined;
  };
  (redis as EventEmitter).on('close', checkAgain).on('+node', checkAgain);

  async function run<Result>(work: () => Promise<Result>): Promise<Result> {
    try {
      await connected(redis);
      checked ??= assertDurable(redis, providerPersists);
      await checked.catch((error: unknown) => {
        checkAgain();
        throw error;
      });
      return await work();
    } catch (error) {
      throw isFailure(error) ? error : new StockFailure('unavailable', error);
    }
  }

  async function commit(
    inventory: string,
    changes: Changes,
    loadedAtMs: number,
    replicas: number,
  ): Promise<boolean> {
    if (isEmpty(changes) && replicas === 0) return true;
    const keys = scripts.keysOf(inventory);
    // One pipeline, because WAIT speaks only for the connection that made the write.
    const pipeline = redis
      .pipeline()
      .eval(scripts.COMMIT_LUA, keys.length, [...keys, ...commitArguments(changes, loadedAtMs)] as never);
    if (replicas > 0) pipeline.wait(replicas, REPLICA_TIMEOUT_MS);
    await run(async () => {});
    try {
      const replies = (await within(REPLY_TIMEOUT_MS, pipeline.exec())) ?? [];
      const [applied, acknowledged = 0] = replies.map(([error, reply]) => {
        if (error) throw error;
        return Number(reply);
      });
      if (applied === 1 && acknowledged < replicas)
        throw new Error(`${acknowledged} of ${replicas} replicas have the write`);
      return applied === 1;
    } catch (error) {
      throw new StockFailure(
        REFUSAL.test((error as Error).message) ? 'unavailable' : 'outcome-unknown',
        error,
      );
    }
  }

  const inventoriesWith = (part: 'holds' | 'receiptAges'): Promise<string[]> =>
    run(() => taggedNames(redis, scripts.KEY_PREFIX, scripts.suffixOf(part)));

  return {
    identity,
    ready: () => run(async () => {}),
    async load(inventory, wanted) {
      const { skus, orderIds, tallies, receiptKeys, expiredForSkus, expiredForCustomers } = wanted;
      const lists = [skus, orderIds, tallies, receiptKeys, expiredForSkus, expiredForCustomers].map((set) => [
        ...set,
      ]);
      const reply = await run(() =>
        scripts.load.run(redis, scripts.keysOf(inventory), scripts.packLists(lists)),
      );
      return {
        snapshot: toSnapshot(wanted, reply),
        commit: (changes) => commit(inventory, changes, reply[0], reply[1]),
      };
    },
    async items(inventory, afterSku, limit) {
      const rows = await run(() => scripts.items.run(redis, scripts.keysOf(inventory), [afterSku, limit]));
      return rows.filter(isPresent).map(parseItem);
    },
    async ledger(inventory, ranges) {
      const fields = ranges.flatMap(({ sku, from, to }) =>
        Array.from({ length: to - from + 1 }, (_, index) => scripts.entryField(sku, from + index)),
      );
      if (fields.length === 0) return [];
      const rows = await run(() =>
        within(REPLY_TIMEOUT_MS, redis.hmget(scripts.keyOf(inventory, 'ledger'), ...fields)),
      );
      return rows.filter(isPresent).map(parseEntry);
    },
    async *orders(inventory) {
      for (let from = 0; ; from += ORDER_PAGE) {
        const page = await run(() =>
          scripts.orders.run(redis, scripts.keysOf(inventory), [from, from + ORDER_PAGE - 1]),
        );
        yield page.filter(isPresent).map((json): Order => JSON.parse(json));
        if (page.length < ORDER_PAGE) return;
      }
    },
    inventoriesToExpire: () => inventoriesWith('holds'),
    async deleteReceipts(olderThanMs, limit) {
      let deleted = 0;
      for (const inventory of await inventoriesWith('receiptAges')) {
        if (deleted === limit) break;
        deleted += await run(() =>
          scripts.deleteReceipts.run(redis, scripts.keysOf(inventory), [olderThanMs, limit - deleted]),
        );
      }
      return deleted;
    },
    close: () => redis.disconnect(),
  };
}

const isPresent = (value: string | null): value is string => typeof value === 'string';

function toSnapshot(wanted: Wanted, reply: scripts.LoadReply): Snapshot {
  const [nowMs, , items, orders, tallies, receipts, forSkus, forCustomers] = reply;
  const found = <Key, Value>(
    keys: Set<Key>,
    values: (string | null)[],
    parse: (text: string) => Value,
  ): Map<Key, Value> =>
    new Map([...keys].flatMap((key, index) => (values[index] ? [[key, parse(values[index])]] : [])));
  const allOrders = [...orders, ...forSkus, ...forCustomers]
    .filter(isPresent)
    .map((json): Order => JSON.parse(json));
  return {
    nowMs,
    items: found(wanted.skus, items, parseItem),
    orders: new Map(allOrders.map((order) => [order.id, order])),
    tallies: found(wanted.tallies, tallies, Number),
    receipts: found(wanted.receiptKeys, receipts, JSON.parse),
    moreExpired: {
      forSkus: forSkus.length === EXPIRY_PAGE,
      forCustomers: forCustomers.length === EXPIRY_PAGE,
    },
  };
}

/** In the order in which the script reads them. */
function commitArguments(changes: Changes, loadedAtMs: number): (string | number)[] {
  const { items, ledger, newOrders, changedOrders, tallies, receipts, addedHolds, removedHolds } = changes;
  return scripts.packLists([
    [loadedAtMs + COMMIT_WINDOW_MS],
    items.map(({ item }) => item.sku),
    items.map(({ previousVersion }) => previousVersion),
    receipts.map(([key]) => key),
    items.flatMap(({ item }) => [item.sku, JSON.stringify(itemToRow(item))]),
    ledger.flatMap((entry) => [
      scripts.entryField(entry.sku, entry.version),
      JSON.stringify(entryToRow(entry)),
    ]),
    [...newOrders, ...changedOrders].flatMap((order) => [order.id, JSON.stringify(order)]),
    tallies.flat(),
    receipts.flatMap(([key, receipt]) => [key, JSON.stringify(receipt)]),
    items.flatMap(({ item, previousVersion }) => (previousVersion === 0 ? [0, item.sku] : [])),
    addedHolds.flatMap((hold) => [0, scripts.holdMember(hold)]),
    receipts.flatMap(([key]) => [loadedAtMs, key]),
    removedHolds.map(scripts.holdMember),
    newOrders.map((order) => order.id),
  ]);
}
