import { hashTag, LUA_PRELUDE, Script } from '../../db/redis.ts';
import type { HoldKey } from '../store.ts';
import { EXPIRY_PAGE } from '../store.ts';

export const KEY_PREFIX = 'stocklock:stock:v1:';

/** An inventory's keys. None has an expiry, so a `volatile-*` eviction policy cannot take them. */
const PARTS = {
  items: 'items', // hash: SKU to item row
  skus: 'skus', // sorted set, for paging in byte order
  ledger: 'ledger', // hash: "<version>:<SKU>" to entry row
  orders: 'orders', // hash: id to JSON
  orderIds: 'order-ids', // list, oldest first
  tallies: 'tallies', // hash: scope to quantity
  holds: 'holds', // sorted set of holdMember(), in byte order
  receipts: 'receipts', // hash: key to JSON
  receiptAges: 'receipt-ages', // sorted set: key by creation time
  meta: 'meta', // hash: a count of commits, and what is known of replicas
} as const;

export const suffixOf = (part: keyof typeof PARTS): string => `:${PARTS[part]}`;
export const keyOf = (inventory: string, part: keyof typeof PARTS): string =>
  KEY_PREFIX + hashTag(inventory) + suffixOf(part);

export function keysOf(inventory: string): string[] {
  const stem = KEY_PREFIX + hashTag(inventory);
  return Object.values(PARTS).map((part) => `${stem}:${part}`);
}

export const entryField = (sku: string, version: number): string => `${version}:${sku}`;

/** Times have 13 digits until the year 2286, so byte order is time order. */
export const holdMember = ({ scope, expiresAtMs, orderId }: HoldKey): string =>
  `${scope}\x1f${expiresAtMs}\x1f${orderId}`;

/** ARGV is a series of lists, each led by its length. */
export const packLists = (lists: (string | number)[][]): (string | number)[] =>
  ([] as (string | number)[]).concat(...lists.flatMap((list) => [[list.length], list]));

const SHARED = `${LUA_PRELUDE}
local ${Object.keys(PARTS).join(', ')} = unpack(KEYS)

local nextArgument = 1
local function nextList()
  local list = {}
  for index = 1, tonumber(ARGV[nextArgument]) do list[index] = ARGV[nextArgument + index] end
  nextArgument = nextArgument + #list + 1
  return list
end
`;

/** A primary whose last replica just left may have been replaced by it. By then its clients have been told. */
const FAILOVER_GRACE_MS = 5000;

type Values = (string | null)[];
export type LoadReply = [
  nowMs: number,
  replicas: number,
  items: Values,
  orders: Values,
  tallies: Values,
  receipts: Values,
  expiredForSkus: string[],
  expiredForCustomers: string[],
];

export const load = new Script<LoadReply>(`${SHARED}
local replication = redis.call('INFO', 'replication')
if string.find(replication, 'role:slave', 1, true) then
  return redis.error_reply('READONLY This server is a replica')
end
local _, replicas = string.gsub(replication, 'state=online', '')
local reign = string.match(replication, 'master_replid:(%x+)') or ''
local replicatedReign, aloneSince = unpack(redis.call('HMGET', meta, 'replicatedReign', 'aloneSince'))
if replicas > 0 then
  if (replicatedReign ~= reign or aloneSince) and redis.call('EXISTS', items) == 1 then
    redis.call('HSET', meta, 'replicatedReign', reign)
    redis.call('HDEL', meta, 'aloneSince')
  end
elseif replicatedReign == reign then
  if not aloneSince then redis.call('HSET', meta, 'aloneSince', now) end
  if now - (aloneSince or now) < ${FAILOVER_GRACE_MS} then
    return redis.error_reply('NOREPLICAS The last replica has just left; waiting to see if it took over')
  end
end

local function expiredOrders(scopes)
  local ids = {}
  if redis.call('EXISTS', holds) == 0 then return ids end
  for _, scope in ipairs(scopes) do
    local from, to = '[' .. scope .. '\\31', string.format('(%s\\31%.0f', scope, now + 1)
    for _, member in ipairs(redis.call('ZRANGEBYLEX', holds, from, to, 'LIMIT', 0, ${EXPIRY_PAGE} - #ids)) do
      ids[#ids + 1] = string.match(member, '[^\\31]+$')
    end
    if #ids == ${EXPIRY_PAGE} then break end
  end
  return inChunks('HMGET', orders, ids)
end

local reply = {now, replicas}
for _, hash in ipairs({items, orders, tallies, receipts}) do
  reply[#reply + 1] = inChunks('HMGET', hash, nextList())
end
reply[#reply + 1] = expiredOrders(nextList())
reply[#reply + 1] = expiredOrders(nextList())
return reply
`);

/** Knows no business rule. A script is not rolled back, so every check comes before the first write. */
export const COMMIT_LUA = `${SHARED}
local notAfter, changedSkus, previousVersions, receiptKeys = nextList()[1], nextList(), nextList(), nextList()
if now > tonumber(notAfter) then return 0 end
for index, row in ipairs(inChunks('HMGET', items, changedSkus)) do
  if (row and cjson.decode(row)[2] or 0) ~= tonumber(previousVersions[index]) then return 0 end
end
for _, receipt in ipairs(inChunks('HMGET', receipts, receiptKeys)) do
  if receipt then return 0 end
end

-- Always a write, so that a WAIT after it also covers the receipts that this group only replayed.
redis.call('HINCRBY', meta, 'commits', 1)
for _, hash in ipairs({items, ledger, orders, tallies, receipts}) do inChunks('HSET', hash, nextList()) end
for _, set in ipairs({skus, holds, receiptAges}) do inChunks('ZADD', set, nextList()) end
inChunks('ZREM', holds, nextList())
inChunks('RPUSH', orderIds, nextList())
return 1
`;

export const items = new Script<string[]>(`${SHARED}
return inChunks('HMGET', items, redis.call('ZRANGEBYLEX', skus, '(' .. ARGV[1], '+', 'LIMIT', 0, ARGV[2]))
`);

export const orders = new Script<Values>(`${SHARED}
return inChunks('HMGET', orders, redis.call('LRANGE', orderIds, ARGV[1], ARGV[2]))
`);

export const deleteReceipts = new Script<number>(`${SHARED}
local keys = redis.call('ZRANGEBYSCORE', receiptAges, '-inf', now - ARGV[1], 'LIMIT', 0, ARGV[2])
inChunks('HDEL', receipts, keys)
inChunks('ZREM', receiptAges, keys)
return #keys
`);
