import { nowMs } from '../../../clock.ts';
import { isCurrent } from '../../../db/migrations.ts';
import { type Connection, callbackPool, isMissingSchema, type Mysql2Pool, query } from '../../../db/mysql.ts';
import { unavailable } from '../../errors.ts';
import type { Scope } from '../../records.ts';
import { failureOf, SCHEMA_BEHIND } from '../conditions.ts';
import { entryRows, itemRows, parseOrder } from '../rows.ts';
import {
  PROBE_INVENTORY,
  pages,
  RECEIPT_BATCH,
  type Snapshot,
  type StockStore,
  type Wanted,
  type Writer,
  wanting,
} from '../store.ts';
import { commitSql, sendCommit } from './commit.ts';
import { Connections, isBug, isLostConnection } from './connections.ts';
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
  const select = <Row>(statement: string): Promise<Row[]> =>
    repeatable('forReader', (connection) => query(connection, statement));
  const column = async (statement: string): Promise<string[]> => (await select<[string]>(statement)).flat();

  const loadOn =
    (mustBeSafe: boolean, inventory: string, wanted: Wanted) =>
    async (connection: Connection): Promise<Snapshot> =>
      sql.toSnapshot(wanted, await query(connection, sql.load(inventory, wanted)), mustBeSafe);

  const writer: Writer = {
    load: (inventory, wanted) => repeatable('forWriter', loadOn(!providerPersists, inventory, wanted)),
    commit: (inventory, commit) =>
      connections.forWriter((connection) => sendCommit(connection, commitSql(inventory, commit, 'commit'))),
  };

  return {
    ...writer,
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
    read: (inventory, wanted) => repeatable('forReader', loadOn(false, inventory, wanted)),
    items: async (inventory, afterSku, limit) =>
      (await column(sql.items(inventory, afterSku, limit))).map(itemRows.parse),
    ledger: async (inventory, ranges) => (await column(sql.ledger(inventory, ranges))).map(entryRows.parse),
    findOrders: async (...search) => (await column(sql.findOrders(...search))).map(parseOrder),
    orders: (inventory) =>
      pages(async (last) => (await column(sql.orders(inventory, last?.id))).map(parseOrder)),
    tallies: (inventory) => pages((last) => select(sql.tallies(inventory, last?.[0]))),
    holds: (inventory) =>
      pages(async (last) =>
        (await select<[Scope, number, string]>(sql.holds(inventory, last))).map(
          ([scope, expiresAtMs, orderId]) => ({ scope, expiresAtMs, orderId }),
        ),
      ),
    hasItems: () =>
      select(sql.ANY_ITEM).then(
        (rows) => rows.length > 0,
        (error: Error) => (isMissingSchema(error.cause) ? false : Promise.reject(error)),
      ),
    inventoriesToExpire: () => column(sql.INVENTORIES_TO_EXPIRE),
    async *deleteReceipts(olderThanMs) {
      for (let deleted = RECEIPT_BATCH; deleted === RECEIPT_BATCH; yield deleted) {
        deleted = Reflect.get(await select(sql.deleteReceipts(olderThanMs)), 'affectedRows');
      }
    },
    close() {},
  };
}
