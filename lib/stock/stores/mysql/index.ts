import { nowMs } from '../../../clock.ts';
import { isCurrent } from '../../../db/migrations.ts';
import { type Connection, callbackPool, type Mysql2Pool, query } from '../../../db/mysql.ts';
import { unavailable } from '../../errors.ts';
import { failureOf, SCHEMA_BEHIND } from '../conditions.ts';
import {
  DELETE_BATCH,
  PROBE_INVENTORY,
  type Snapshot,
  type StockStore,
  type Wanted,
  type Writer,
  wanting,
} from '../store.ts';
import { commitSql, sendCommit } from './commit.ts';
import { Connections, isBug, isLostConnection } from './connections.ts';
import { type Change, erase, replaceState } from './erase.ts';
import { readsThrough, type Select } from './reads.ts';
import { withRowLocks } from './row-locks.ts';
import { sampleCommit } from './sample.ts';
import { stockSchema } from './schema.ts';
import * as sql from './sql.ts';

/** `pool` needs `multipleStatements` for row locks only. With `providerPersists`, its settings are not judged. */
export function mysqlStore(pool: Mysql2Pool, providerPersists = false): StockStore {
  const connections = new Connections(callbackPool(pool));

  /** For work that is safe to repeat. It gets a second connection, since the first may have died while idle. */
  function repeatable<Result>(
    as: 'forWriter' | 'forReader',
    work: (connection: Connection) => Promise<Result>,
  ): Promise<Result> {
    return connections[as](work)
      .catch((error: unknown) => (isLostConnection(error) ? connections[as](work) : Promise.reject(error)))
      .catch((error: unknown) => Promise.reject(isBug(error) ? error : failureOf(error)));
  }
  const select: Select = (statement) => repeatable('forReader', (connection) => query(connection, statement));
  const column = async (statement: string): Promise<string[]> => (await select<[string]>(statement)).flat();
  const change: Change = async (statement) => Reflect.get(await select(statement), 'affectedRows');

  const readOn =
    (inventory: string, wanted: Wanted) =>
    async (connection: Connection): Promise<Snapshot> =>
      sql.toSnapshot(wanted, await query(connection, sql.read(inventory, wanted)), false);

  const writer: Writer = {
    load: (inventory, wanted) =>
      repeatable('forWriter', async (connection) =>
        sql.toSnapshot(wanted, await query(connection, sql.load(inventory, wanted)), !providerPersists),
      ),
    commit: (inventory, commit) =>
      connections.forWriter((connection) =>
        sendCommit(connection, commitSql(inventory, commit, commit.isGuess ? 'guess' : 'commit')),
      ),
  };

  const store: StockStore = {
    ...writer,
    ...readsThrough(select),
    identify: () =>
      repeatable('forWriter', async (connection) => {
        const sentAtMs = nowMs();
        const [[id]] = await query<[[string]]>(connection, sql.IDENTIFY);
        return { id, roundTripMs: nowMs() - sentAtMs };
      }),
    withRowLocks: (work) => withRowLocks(connections, writer, !providerPersists, work),
    async probe() {
      await writer.load(PROBE_INVENTORY, wanting());
      if (!(await isCurrent((statement) => select(statement) as never, stockSchema)))
        throw unavailable('schema-behind', SCHEMA_BEHIND);
      const verdict = await connections.forWriter((connection) =>
        sendCommit(connection, commitSql(PROBE_INVENTORY, sampleCommit(), 'rehearse')),
      );
      if (typeof verdict !== 'string')
        throw unavailable('locked', 'Another session has locked the MySQL tables');
    },
    read: (inventory, wanted) => repeatable('forReader', readOn(inventory, wanted)),
    atOneMoment: (_, work) =>
      connections.forReader(async (connection) => {
        const inSnapshot: Select = (statement) => query(connection, statement);
        await inSnapshot('SET TRANSACTION ISOLATION LEVEL REPEATABLE READ');
        await inSnapshot('START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY');
        await work({ ...readsThrough(inSnapshot), read: (...what) => readOn(...what)(connection) });
        await inSnapshot('COMMIT');
        return true;
      }),
    replaceState: (...states) => replaceState(change, ...states),
    erase: (inventory, task) => erase(change, store, inventory, task),
    inventories: (after, limit) => column(sql.inventories(after, limit)),
    inventoriesToExpire: () => column(sql.INVENTORIES_TO_EXPIRE),
    async *deleteReceipts(olderThanMs) {
      for (let deleted = DELETE_BATCH; deleted === DELETE_BATCH; yield deleted) {
        deleted = await change(sql.deleteReceipts(olderThanMs));
      }
    },
    close() {},
  };
  return store;
}
