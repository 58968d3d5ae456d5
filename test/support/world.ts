import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { after } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { Redis } from 'ioredis';
import { createPool } from 'mysql2/promise';
import { Lab } from '../../loadtest/lab.ts';
import { NetworkLink } from '../../loadtest/proxy.ts';

// Importing this gives a test file its own MySQL and Redis, which end with it.
export const lab = await Lab.open();
after(() => lab.close());
export const mysql = await lab.mysql();
export const redis = await lab.redis();
export const urls = { STOCKLOCK_MYSQL_URL: mysql.url, STOCKLOCK_REDIS_URL: redis.url };

export const sql = createPool(mysql.url);
export const redisClient = new Redis(redis.url).on('error', () => {});
lab.onClose(() => Promise.all([sql.end().catch(() => {}), redisClient.disconnect()]));

export const unique = () => randomUUID();
export const times = (count, make) => Array.from({ length: count }, (_, index) => make(index));

export async function until(condition, limitMs = 30_000) {
  const giveUpAt = Date.now() + limitMs;
  for (;;) {
    const value = await condition();
    if (value) return value;
    assert.ok(Date.now() < giveUpAt, `Never true: ${condition}`);
    await sleep(5);
  }
}

export async function linkTo(url) {
  const through = await NetworkLink.inFrontOf(url);
  lab.onClose(() => through.link.close());
  return through;
}

export async function emptyDatabase() {
  const name = `db${unique().slice(0, 8)}`;
  await sql.query(`CREATE DATABASE ${name}`);
  return mysql.url.replace(/stocklock$/, name);
}

export const countBy = (values) =>
  Object.fromEntries([...Map.groupBy(values, (value) => value)].map(([value, all]) => [value, all.length]));
