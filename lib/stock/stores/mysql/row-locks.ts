import { type Connection, query } from '../../../db/mysql.ts';
import type { Writer } from '../store.ts';
import { commitSql, sendCommit } from './commit.ts';
import type { Connections } from './connections.ts';
import * as sql from './sql.ts';

// A frozen holder loses its connection, and with it its row locks, after two seconds.
const BEGIN = 'SET wait_timeout = 2, innodb_lock_wait_timeout = 2, lock_wait_timeout = 1; START TRANSACTION';
const END = 'SET wait_timeout = DEFAULT, innodb_lock_wait_timeout = DEFAULT, lock_wait_timeout = DEFAULT';

interface Transaction {
  connection: Connection;
  skus: Set<string>;
  giveBack(): void;
  discard(): void;
}

const borrowFrom = (connections: Connections): Promise<Transaction> =>
  new Promise((resolve, reject) => {
    const keep = (connection: Connection): Promise<void> =>
      new Promise((giveBack, discard) => resolve({ connection, skus: new Set(), giveBack, discard }));
    connections.forWriter(keep).catch(reject);
  });

/** The `pessimistic` strategy. Row locks only spare retries, so when they cannot be had, `unlocked` takes over. */
export async function withRowLocks<Result>(
  connections: Connections,
  unlocked: Writer,
  mustBeSafe: boolean,
  work: (writer: Writer) => Promise<Result>,
): Promise<Result> {
  let open: Transaction | undefined;
  let hasGivenUp = false;

  const load: Writer['load'] = async (inventory, wanted) => {
    if (hasGivenUp) return unlocked.load(inventory, wanted);
    open ??= await borrowFrom(connections);
    // Each load starts afresh and locks all items so far, which keeps them in one order.
    for (const sku of wanted.items) open.skus.add(sku);
    try {
      const statements = `${BEGIN}; ${sql.lockItems(inventory, open.skus)}; ${sql.load(inventory, wanted)}`;
      const results = await query<sql.LoadedRow[][]>(open.connection, statements);
      return sql.toSnapshot(wanted, results.at(-1) as sql.LoadedRow[], mustBeSafe);
    } catch {
      open.discard();
      [open, hasGivenUp] = [undefined, true];
      return unlocked.load(inventory, wanted);
    }
  };

  const commit: Writer['commit'] = (inventory, changes) => {
    if (!open) return unlocked.commit(inventory, changes);
    const { connection, giveBack, discard } = open;
    open = undefined;
    const verdict = sendCommit(connection, `${commitSql(inventory, changes, 'continue')}; ${END}`);
    verdict.then(giveBack, discard);
    return verdict;
  };

  return work({ load, commit }).finally(() => open?.discard());
}
