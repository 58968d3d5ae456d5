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
import { inventoryClosed, outcomeUnknown } from '../../errors.ts';
import { failureOf, knownFailure } from '../conditions.ts';
import {
  byBytes,
  commitOf,
  DELETE_BATCH,
  guessedBy,
  PROBE_INVENTORY,
  type StockStore,
  wanting,
} from '../store.ts';
import { commitArguments, loadArguments, toSnapshot } from './arguments.ts';
import { askForSettings, assertDurable, type Reply } from './durability.ts';
import { readsOn, type Server } from './reads.ts';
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
  // A client looks for a lost node's successor only when it resends.
  if ('nodes' in redis) redis.on('node error', () => redis.refreshSlotsCache());
  return redis;
}

/** With `providerPersists`, the server's settings for syncing are not judged. */
export function redisStore(client: IoredisClient, providerPersists = false): StockStore {
  const redis = connectionLike(ioredisClient(client));
  let replicas = 0;

  const run: Server['run'] = async (work) => {
    try {
      await connected(redis);
      return await within(REPLY_TIMEOUT_MS, work(redis));
    } catch (error) {
      throw failureOf(error);
    }
  };
  const script: Server['script'] = (lua, inventory, args) =>
    run(() => lua.run(redis, scripts.keysOf(inventory), args));
  const reads = readsOn({ run, script });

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
    const reply = unwrap<scripts.CommitReply>(written);
    if (reply[0] === 'stale' && changes.isGuess)
      return { found: toSnapshot(guessedBy(changes), [0, [], [], reply[1], reply[2], []]) };
    const [verdict, counted] = reply;
    if (verdict === 'closed') throw inventoryClosed();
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
    ...reads,
    load,
    commit,
    async probe() {
      await load(PROBE_INVENTORY, wanting());
      const receipt = { fingerprint: '', attempt: '', outcome: { value: null } };
      await commit(PROBE_INVENTORY, commitOf({ receipts: new Map([['', receipt]]) }));
    },
    async atOneMoment(inventory, work) {
      const countCommits = (): Promise<unknown> =>
        run(() => redis.hget(scripts.keyOf(inventory, 'state'), 'commits'));
      const before = await countCommits();
      await work(reads);
      return (await countCommits()) === before;
    },
    async replaceState(inventory, expected, { events, orders, task }) {
      const args = scripts.packLists([Object.entries(expected).flat(), [events, orders, task]]);
      return Number(await script(scripts.replaceState, inventory, args)) === 1;
    },
    async *erase(inventory, task) {
      yield Number(await script(scripts.erase, inventory, [task]));
    },
    inventories: async (after, limit) =>
      (await inventoriesWith('items'))
        .filter((name) => byBytes(name, after) > 0)
        .sort(byBytes)
        .slice(0, limit),
    inventoriesToExpire: () => inventoriesWith('holds'),
    async *deleteReceipts(olderThanMs) {
      for (const inventory of await inventoriesWith('receiptAges')) {
        for (let deleted = DELETE_BATCH; deleted === DELETE_BATCH; yield deleted) {
          deleted = Number(await script(scripts.deleteReceipts, inventory, [olderThanMs]));
        }
      }
    },
    close: () => redis.disconnect(),
  };
}

function unwrap<Value>([error, value]: Reply): Value {
  if (error) throw error;
  return value as Value;
}
