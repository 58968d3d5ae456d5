import { Redis } from 'ioredis';
import { LUA_PRELUDE, Script } from '../../lib/db/redis.ts';
import type { Env } from '../../lib/service/settings.ts';
import { keyOf } from '../../lib/stock/stores/redis/scripts.ts';
import { replayOf, SOLD_OUT, type Submit, saleOf } from './tables.ts';

const PARTS = ['items', 'ledger', 'orders', 'orderIds', 'receipts', 'receiptAges'] as const;

const sell = new Script<[receipt?: string, isReplay?: number]>(`${LUA_PRELUDE}
local ${PARTS.join(', ')} = unpack(KEYS)
local id, key, fingerprint, createdAt = unpack(ARGV, 1, 4)
local receipt = redis.call('HGET', receipts, key)
if receipt then return {receipt, 1} end

local rows = {}
for index = 5, #ARGV, 2 do
  local stored = redis.call('HGET', items, ARGV[index])
  local row = stored and cjson.decode(stored)
  if not row or row[3] < tonumber(ARGV[index + 1]) then return {} end
  rows[#rows + 1] = row
end

local lines, versions = {}, {}
for number, row in ipairs(rows) do
  local sku, quantity = row[1], tonumber(ARGV[4 + 2 * number])
  row[2], row[3], row[5] = row[2] + 1, row[3] - quantity, row[5] + quantity
  redis.call('HSET', items, sku, cjson.encode(row))
  redis.call('HSET', ledger, row[2] .. ':' .. sku, cjson.encode({sku, row[2], now, 'sell', -quantity, 0, quantity, id, cjson.null}))
  lines[number], versions[number] = {sku = sku, quantity = quantity, remaining = row[3]}, row[2]
end
local order = {id = id, status = 'confirmed', lines = lines, createdAt = createdAt}
receipt = cjson.encode({fingerprint = fingerprint, outcome = {value = order}})
order.itemVersions = versions
redis.call('HSET', orders, id, cjson.encode(order))
redis.call('RPUSH', orderIds, id)
redis.call('HSET', receipts, key, receipt)
redis.call('ZADD', receiptAges, now, key)
return {receipt, 0}
`);

/** The whole sale as one script on the Redis store: one round trip and no lock. */
export function luaScript(env: Env): Submit {
  const redis = new Redis(env.STOCKLOCK_REDIS_URL ?? '');
  return async (call) => {
    const { inventory, orderId, key, fingerprint, lines } = saleOf(call);
    const [receipt, isReplay] = await sell.run(
      redis,
      PARTS.map((part) => keyOf(inventory, part)),
      [
        orderId,
        key,
        fingerprint,
        new Date().toISOString(),
        ...lines.flatMap(({ sku, quantity }) => [sku, quantity]),
      ],
    );
    if (!receipt) return SOLD_OUT;
    return isReplay ? replayOf(receipt) : JSON.parse(receipt).outcome;
  };
}
