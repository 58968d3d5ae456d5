import middy from '@middy/core';
import type { Context } from 'aws-lambda';
import { createPool, type ResultSetHeader } from 'mysql2/promise';
import { locked } from 'stocklock';
import { mysqlLocks } from 'stocklock/mysql';

export const pool = createPool(process.env.MYSQL_URL ?? '');
const backend = mysqlLocks(pool);
await backend.migrate();

interface Request {
  /** How many consecutive numbers the caller wants. */
  count: number;
}

/** One UPDATE of `counters (name, value)` numbers a whole group. Each caller gets its first number. */
async function numberAll(counts: number[]): Promise<number[]> {
  const total = counts.reduce((sum, count) => sum + count, 0);
  const [{ insertId: last }] = await pool.query<ResultSetHeader>(
    "UPDATE counters SET value = LAST_INSERT_ID(value + ?) WHERE name = 'invoice'",
    [total],
  );
  let next = last - total + 1;
  return counts.map((count) => {
    next += count;
    return next - count;
  });
}

export const handler: (event: Request, context: Context) => Promise<number> = middy<
  Request,
  number
>().handler(
  locked(
    { backend, key: 'invoice', group: { name: 'invoice-v1', job: (event: Request) => event.count } },
    numberAll,
  ),
);
