import type { EventEmitter } from 'node:events';
import type { ChainableCommander } from 'ioredis';
import { nowMs, within } from '../../../clock.ts';
import {
  connected,
  type IoredisClient,
  ioredisClient,
  REPLY_TIMEOUT_MS,
  type RedisClient,
  taggedNames,
} from '../../../db/redis.ts';
import { outcomeUnknown } from '../../errors.ts';
import type { Scope } from '../../records.ts';
import { failureOf, knownFailure } from '../conditions.ts';
import { entryRows, itemRows, parseOrder } from '../rows.ts';
import {
  PROBE_INVENTORY,
  pages,
  RECEIPT_BATCH,
  SCAN_PAGE,
  type StockStore,
  unguarded,
  wanting,
} from '../store.ts';
import { commitArguments, loadArguments, toSnapshot } from './arguments.ts';
import { askForSettings, assertDurable, type Reply } from './durability.ts';
import * as scripts from './scripts.ts';

const REPLICA_TIMEOUT_MS = 1000;

/** A commit that is sent twice would hide whether the first went through. */
const NO_RESENDING = { autoResendUnfulfilledCommands: false, maxRetriesPerRequest: 0 };
const OWN_SETTINGS = { lazyConnect: true, enableAutoPipelining: false, enableOfflineQueue: true };

/** WAIT blocks a connection, so the store has one of its own. */
function connectionLike(given: RedisClient): RedisClient {
  const redis =
    'nodes' in given
      ? given.duplicate([], {
          ...OWN_SETTINGS,
          scaleReads: 'master',
          retryDelayOnFailover: 0,
          redisOptions: NO_RESENDING,
        })
      : given.duplicate({ ...OWN_SETTINGS, ...NO_RESENDING });
  // Each failure also reaches the call that it affects.
  (redis as EventEmitter).on('error', () => {});
  return redis;
}

/** With `providerPersists`, the server's settings for syncing are not judged. */
export function redisStore(client: IoredisClient, providerPersists = false): StockStore {
  const redis = connectionLike(ioredisClient(client));
  let replicas = 0;

  async function run<Result>(work: () => Promise<Result>): Promise<Result> {
    try {
      await connected(redis);
      return await within(REPLY_TIMEOUT_MS, work());
    } catch (error) {
      throw failureOf(error);
    }
  }

  /** What is added to this pipeline goes to the script's node, on the script's connection. */
  function startingWith(lua: string, inventory: string, args: (string | number)[]): ChainableCommander {
    const keys = scripts.keysOf(inventory);
    return redis.pipeline().eval(lua, keys.length, [...keys, ...args] as never);
  }

  const load: StockStore['load'] = async (inventory, wanted) => {
    const reply = await run(async () => {
      const pipeline = startingWith(scripts.LOAD_LUA, inventory, loadArguments(wanted));
      askForSettings(pipeline, providerPersists);
      const [loaded, ...settings] = (await pipeline.exec()) as [Reply, ...Reply[]];
      const found = unwrap<scripts.LoadReply>(loaded);
      assertDurable(settings);
      return found;
    });
    return toSnapshot(wanted, reply);
  };

  const commit: StockStore['commit'] = async (inventory, changes) => {
    await run(async () => {});
    const expected = replicas;
    const pipeline = startingWith(scripts.COMMIT_LUA, inventory, commitArguments(changes, expected));
    if (expected > 0) pipeline.wait(expected, REPLICA_TIMEOUT_MS);
    const [written, waited] = (await within(REPLY_TIMEOUT_MS, pipeline.exec()).catch((error: Error) => [
      [error],
    ])) as [Reply, Reply?];
    if (written[0]) throw knownFailure(written[0]) ?? outcomeUnknown(written[0]);
    const [verdict, counted] = unwrap<scripts.CommitReply>(written);
    if (verdict === 'recount') {
      replicas = Number(counted);
      return commit(inventory, changes);
    }
    const acknowledged = Number(waited?.[1] ?? 0);
    if (verdict === 'committed' && acknowledged < expected) {
      throw outcomeUnknown(waited?.[0] ?? `${acknowledged} of ${expected} replicas have the write`);
    }
    return verdict;
  };

  async function inventoriesWith(part: 'items' | 'holds' | 'receiptAges'): Promise<string[]> {
    await run(async () => {});
    return taggedNames(redis, scripts.KEY_PREFIX, scripts.suffixOf(part)).catch((error: unknown) =>
      Promise.reject(failureOf(error)),
    );
  }

  return {
    identify: () =>
      run(async () => {
        const sentAtMs = nowMs();
        const runId = await scripts.identify.run(redis, [scripts.KEY_PREFIX], []);
        const { db = 0, keyPrefix = '' } = redis.options as { db?: number; keyPrefix?: string };
        return { id: `${runId} ${db} ${keyPrefix}`, roundTripMs: nowMs() - sentAtMs };
      }),
    load,
    commit,
    async probe() {
      await load(PROBE_INVENTORY, wanting());
      const receipt = { fingerprint: '', attempt: '', outcome: { value: null } };
      await commit(PROBE_INVENTORY, unguarded({ receipts: new Map([['', receipt]]) }));
    },
    read: async (inventory, wanted) =>
      toSnapshot(
        wanted,
        await run(() => scripts.read.run(redis, scripts.keysOf(inventory), loadArguments(wanted))),
      ),
    async items(inventory, afterSku, limit) {
      const rows = await run(() => scripts.items.run(redis, scripts.keysOf(inventory), [afterSku, limit]));
      return rows.filter(isPresent).map(itemRows.parse);
    },
    async ledger(inventory, ranges) {
      const fields = ranges.flatMap(({ sku, from, to }) =>
        Array.from({ length: to - from + 1 }, (_, index) => scripts.entryField(sku, from + index)),
      );
      if (fields.length === 0) return [];
      const rows = await run(() => redis.hmget(scripts.keyOf(inventory, 'ledger'), ...fields));
      return rows.filter(isPresent).map(entryRows.parse);
    },
    async findOrders(inventory, key, afterId, limit) {
      for (;;) {
        const found = await run(() =>
          scripts.findOrders.run(redis, scripts.keysOf(inventory), [...key, afterId, limit]),
        );
        if (found) return found.filter(isPresent).map(parseOrder);
      }
    },
    async *orders(inventory) {
      for (let from = 0; ; from += SCAN_PAGE) {
        const page = await run(() =>
          scripts.orders.run(redis, scripts.keysOf(inventory), [from, from + SCAN_PAGE - 1]),
        );
        yield page.filter(isPresent).map(parseOrder);
        if (page.length < SCAN_PAGE) return;
      }
    },
    async *tallies(inventory) {
      let cursor = '0';
      do {
        const [next, cells] = await run(() =>
          redis.hscan(scripts.keyOf(inventory, 'tallies'), cursor, 'COUNT', SCAN_PAGE),
        );
        yield cells.flatMap((cell, index): [Scope, number][] =>
          index % 2 ? [] : [[cell as Scope, Number(cells[index + 1])]],
        );
        cursor = next;
      } while (cursor !== '0');
    },
    holds: (inventory) =>
      pages(async (last) => {
        const from = last ? `(${scripts.holdMember(last)}` : '-';
        const members = await run(() =>
          redis.zrangebylex(scripts.keyOf(inventory, 'holds'), from, '+', 'LIMIT', 0, SCAN_PAGE),
        );
        return members.map(scripts.parseHold);
      }),
    hasItems: async () => (await inventoriesWith('items')).length > 0,
    inventoriesToExpire: () => inventoriesWith('holds'),
    async *deleteReceipts(olderThanMs) {
      for (const inventory of await inventoriesWith('receiptAges')) {
        for (let deleted = RECEIPT_BATCH; deleted === RECEIPT_BATCH; yield deleted) {
          deleted = Number(
            await run(() => scripts.deleteReceipts.run(redis, scripts.keysOf(inventory), [olderThanMs])),
          );
        }
      }
    },
    close: () => redis.disconnect(),
  };
}

const isPresent = (value: string | null): value is string => typeof value === 'string';

function unwrap<Value>([error, value]: Reply): Value {
  if (error) throw error;
  return value as Value;
}
