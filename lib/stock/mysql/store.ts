import type { MysqlPool, Session } from '../../db/mysql.ts';
import { ALL, type Order, type Scope, scopeOf } from '../model.ts';
import { parseEntry, parseItem } from '../rows.ts';
import {
  COMMIT_WINDOW_MS,
  EXPIRY_PAGE,
  isEmpty,
  type Load,
  type Snapshot,
  type StockStore,
} from '../store.ts';
import { committing, leaveReadOnlyServer, repeatable, Sessions } from './sessions.ts';
import * as sql from './sql.ts';

type LoadedRow = [kind: sql.LoadedKind, key: Buffer, value: Buffer];
type CommitReply = [[[applied: number]]];

const ORDER_PAGE = 2000;
/** A frozen `pessimistic` holder loses its connection, and with it its row locks, after this long. */
const ROW_LOCK_IDLE_SECONDS = 2;

/** `pool` only lends its settings. It needs `multipleStatements` for row locks. */
export function mysqlStore(pool: MysqlPool, identity: string): StockStore {
  const sessions = new Sessions(pool);
  const run = <Result>(statement: string): Promise<Result> =>
    sessions.use((session) => repeatable(session, () => session.query<Result>(statement)));
  const column = async (statement: string): Promise<string[]> =>
    (await run<[Buffer][]>(statement)).map(([cell]) => String(cell));

  const load: Load = async (inventory, wanted) => {
    const statement = sql.load(inventory, wanted);
    const snapshot = await sessions.use((session) =>
      repeatable(session, async () => toSnapshot(await session.query(statement), session)),
    );
    return {
      snapshot,
      async commit(changes) {
        if (isEmpty(changes)) return true;
        const call = sql.commit(inventory, changes, snapshot.nowMs + COMMIT_WINDOW_MS, false);
        const [[[applied]]] = await sessions.use((session) => committing<CommitReply>(session, call));
        return applied === 1;
      },
    };
  };

  return {
    identity,
    ready: () => sessions.ready(),
    load,
    withRowLocks: (work) => sessions.use((session) => withRowLocks(session, work)),
    items: async (inventory, afterSku, limit) =>
      (await column(sql.items(inventory, afterSku, limit))).map(parseItem),
    ledger: async (inventory, ranges) => (await column(sql.ledger(inventory, ranges))).map(parseEntry),
    async *orders(inventory) {
      for (let afterId = ''; ; ) {
        const page = (await column(sql.orders(inventory, afterId, ORDER_PAGE))).map(
          (json): Order => JSON.parse(json),
        );
        yield page;
        if (page.length < ORDER_PAGE) return;
        afterId = (page.at(-1) as Order).id;
      }
    },
    inventoriesToExpire: () => column(sql.inventoriesToExpire(scopeOf(ALL, ALL))),
    deleteReceipts: async (olderThanMs, limit) =>
      (await run<{ affectedRows: number }>(sql.deleteReceipts(olderThanMs, limit))).affectedRows,
    close: () => sessions.close(),
  };
}

async function withRowLocks<Result>(
  session: Session,
  work: (load: Load) => Promise<Result>,
): Promise<Result> {
  const begin = `SET wait_timeout = ${ROW_LOCK_IDLE_SECONDS}; START TRANSACTION`;
  const end = 'ROLLBACK; SET wait_timeout = DEFAULT';
  let isInTransaction = false;

  const load: Load = async (inventory, wanted) => {
    isInTransaction = true;
    const statements = `${begin}; ${sql.lockItems(inventory, wanted.skus)}; ${sql.load(inventory, wanted)}`;
    const snapshot = await repeatable(session, async () =>
      toSnapshot((await session.query<LoadedRow[][]>(statements)).at(-1) as LoadedRow[], session),
    );
    return {
      snapshot,
      async commit(changes) {
        if (isEmpty(changes)) return true;
        // On a new connection the row locks are gone, and the procedure would run outside a transaction.
        if (!session.isOpen) return false;
        const call = sql.commit(inventory, changes, snapshot.nowMs + COMMIT_WINDOW_MS, true);
        const [[[applied]]] = await committing<CommitReply>(session, `${call}; ${end}`);
        isInTransaction = false;
        return applied === 1;
      },
    };
  };

  try {
    return await work(load);
  } finally {
    // A failure closes the connection, which ends the transaction just as well.
    if (isInTransaction && session.isOpen) await session.query(end).catch(() => {});
  }
}

function toSnapshot(rows: LoadedRow[], session: Session): Snapshot {
  const expiries = { 'sku-expiry': 0, 'customer-expiry': 0 };
  const snapshot = {
    nowMs: 0,
    items: new Map(),
    orders: new Map(),
    tallies: new Map<Scope, number>(),
    receipts: new Map(),
  };
  for (const [kind, keyBytes, valueBytes] of rows) {
    const [key, value] = [String(keyBytes), String(valueBytes)];
    if (kind === 'item') snapshot.items.set(key, parseItem(value));
    else if (kind === 'tally') snapshot.tallies.set(key as Scope, Number(value));
    else if (kind === 'receipt') snapshot.receipts.set(key, JSON.parse(value));
    else if (kind === 'clock') {
      if (key !== '0') leaveReadOnlyServer(session);
      snapshot.nowMs = Number(value);
    } else {
      snapshot.orders.set(key, JSON.parse(value));
      if (kind !== 'order') expiries[kind]++;
    }
  }
  const moreExpired = {
    forSkus: expiries['sku-expiry'] === EXPIRY_PAGE,
    forCustomers: expiries['customer-expiry'] === EXPIRY_PAGE,
  };
  return { ...snapshot, moreExpired };
}
