import { hashTag, LUA_PRELUDE, Script } from '../../../db/redis.ts';
import { type HoldKey, ORDER_INDEXES, STATUSES, scopeOf } from '../../records.ts';
import { DELETE_BATCH, EXPIRY_PAGE, SCAN_PAGE } from '../store.ts';

export const KEY_PREFIX = 'stocklock:stock:v1:';

/** An inventory's keys. None has an expiry, so a `volatile-*` eviction policy cannot take them. */
const PARTS = {
  items: 'items', // hash: SKU to item row
  skus: 'skus', // sorted set, for paging in byte order
  ledger: 'ledger', // hash: "<version>:<SKU>" to entry row
  orders: 'orders', // hash: id to JSON
  orderIds: 'order-ids', // list: the orders from format 1 that are not indexed yet
  orderIndex: 'order-index', // sorted set: field, value and id, in byte order. An empty field lists all orders.
  tallies: 'tallies', // hash: scope to quantity
  holds: 'holds', // sorted set of holdMember(), in byte order
  receipts: 'receipts', // hash: key to JSON
  receiptAges: 'receipt-ages', // sorted set: key by creation time
  events: 'events', // stream: packed batches, by the number of their last event
  state: 'state', // hash: the inventory's state, a count of commits, and what is known of replicas
  format: 'meta', // string: the stored format. Format 1 kept a hash here, so its scripts now fail.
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

export function parseHold(member: string): HoldKey {
  const [sku, customer, expiresAtMs, orderId] = member.split('\x1f') as [string, string, string, string];
  return { scope: scopeOf(sku, customer), expiresAtMs: Number(expiresAtMs), orderId };
}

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

/** Refuses a server that is not the primary, or may not be, and counts the replicas. */
const AS_PRIMARY = `${SHARED}
local replication = redis.call('INFO', 'replication')
if string.find(replication, 'role:slave', 1, true) then
  return redis.error_reply('READONLY This server is a replica')
end
local _, replicas = string.gsub(replication, 'state=online', '')
local reign = string.match(replication, 'master_replid:(%x+)') or ''
local replicatedReign, aloneSince = unpack(redis.call('HMGET', state, 'replicatedReign', 'aloneSince'))
if replicas > 0 then
  if (replicatedReign ~= reign or aloneSince) and redis.call('EXISTS', items) == 1 then
    redis.call('HSET', state, 'replicatedReign', reign)
    redis.call('HDEL', state, 'aloneSince')
  end
elseif replicatedReign == reign then
  if not aloneSince then redis.call('HSET', state, 'aloneSince', now) end
  if now - (aloneSince or now) < ${FAILOVER_GRACE_MS} then
    return redis.error_reply('NOREPLICAS The last replica has just left; waiting to see if it took over')
  end
end
`;

type Values = (string | null)[];
export type LoadReply = [
  nowMs: number,
  items: Values,
  orders: Values,
  tallies: Values,
  receipts: Values,
  expiredHolds: string[],
];

export const LOAD_LUA = `${AS_PRIMARY}
local reply = {now}
for _, hash in ipairs({items, orders, tallies, receipts}) do
  reply[#reply + 1] = inChunks('HMGET', hash, nextList())
end

local expired = {}
for _, scope in ipairs(redis.call('EXISTS', holds) == 1 and nextList() or {}) do
  local from, to = '[' .. scope .. '\\31', string.format('(%s\\31%.0f', scope, now + 1)
  for _, member in ipairs(redis.call('ZRANGEBYLEX', holds, from, to, 'LIMIT', 0, ${EXPIRY_PAGE} - #expired)) do
    expired[#expired + 1] = member
  end
  if #expired == ${EXPIRY_PAGE} then break end
end
reply[#reply + 1] = expired
return reply
`;

/** Every write starts with `claimFormat`, which shuts out the writers of format 1. */
const WRITING = `
local function claimFormat()
  if redis.call('TYPE', format).ok ~= 'string' then redis.call('SET', format, 2) end
end

local function indexMembers(order)
  local members = {'\\31\\31' .. order.id}
  for _, field in ipairs({${ORDER_INDEXES.map((field) => `'${field}'`)}}) do
    if order[field] then table.insert(members, field .. '\\31' .. order[field] .. '\\31' .. order.id) end
  end
  return members
end

local function indexOrders(documents)
  local outdated, added = {}, {}
  for _, document in ipairs(documents) do
    local order = cjson.decode(document)
    for _, status in ipairs((order.version or 1) > 1 and {${STATUSES.map((status) => `'${status}'`)}} or {}) do
      table.insert(outdated, 'status\\31' .. status .. '\\31' .. order.id)
    end
    for _, member in ipairs(indexMembers(order)) do
      table.insert(added, 0)
      table.insert(added, member)
    end
  end
  inChunks('ZREM', orderIndex, outdated)
  inChunks('ZADD', orderIndex, added)
end

local function isTask(task) return (redis.call('HGET', state, 'task') or '') == task end
`;

/** `recount` means that nothing was written, because the WAIT that follows would expect too few or too many. */
export type CommitReply =
  ['committed' | 'closed'] | ['stale', tallies: Values, receipts: Values] | ['recount', replicas: number];

/** A script is not rolled back, so every check comes before the first write. */
export const COMMIT_LUA = `${AS_PRIMARY}${WRITING}
local expectedReplicas, fromMs, untilMs, task, hasWrites, newEvents, newOrders = unpack(nextList())
if replicas ~= tonumber(expectedReplicas) then return {'recount', replicas} end
if not isTask(task) then return {'closed'} end

local isGuardMet = now >= tonumber(fromMs) and now < tonumber(untilMs)
local function compare(hash, versionOf)
  local records, versions = inChunks('HMGET', hash, nextList()), nextList()
  for index, record in ipairs(records) do
    if (record and tonumber(versionOf(record)) or 0) ~= tonumber(versions[index]) then isGuardMet = false end
  end
  return records
end

compare(items, function(row) return cjson.decode(row)[2] end)
compare(orders, function(document) return string.match(document, '^{"version":(%d+)') or 1 end)
local foundTallies = compare(tallies, function(quantity) return quantity end)
local foundReceipts = compare(receipts, function() return 1 end)
if not isGuardMet then return {'stale', foundTallies, foundReceipts} end

-- With replicas there is always a write, so that the WAIT also covers receipts that were only replayed.
if hasWrites == '0' and replicas == 0 then return {'committed'} end
redis.call('HINCRBY', state, 'commits', 1)
claimFormat()

inChunks('ZREM', holds, nextList())
local removedIds = nextList()
for _, document in ipairs(inChunks('HMGET', orders, removedIds)) do
  if document then inChunks('ZREM', orderIndex, indexMembers(cjson.decode(document))) end
end
inChunks('HDEL', orders, removedIds)
inChunks('HDEL', ledger, nextList())
inChunks('XDEL', events, nextList())

for _, hash in ipairs({items, ledger, tallies, receipts}) do inChunks('HSET', hash, nextList()) end
local idsAndDocuments, documents = nextList(), {}
inChunks('HSET', orders, idsAndDocuments)
for index = 2, #idsAndDocuments, 2 do documents[index / 2] = idsAndDocuments[index] end
indexOrders(documents)
for _, set in ipairs({skus, holds}) do inChunks('ZADD', set, nextList()) end
local ages = nextList()
for index = 1, #ages, 2 do ages[index] = now end
inChunks('ZADD', receiptAges, ages)

local batches, eventsBefore = nextList(), redis.call('HINCRBY', state, 'events', newEvents) - newEvents
redis.call('HINCRBY', state, 'orders', newOrders)
for index = 1, #batches, 2 do
  redis.call('XADD', events, string.format('%.0f-0', eventsBefore + batches[index]), 'batch', batches[index + 1])
end
return {'committed'}
`;

export const read = new Script<LoadReply>(LOAD_LUA);

/** A key makes a cluster send it to the same node for everybody. */
export const identify = new Script<string>(
  `return string.match(redis.call('INFO', 'server'), 'run_id:(%x+)')`,
);

export const items = new Script<string[]>(`${SHARED}
return inChunks('HMGET', items, redis.call('ZRANGEBYLEX', skus, '(' .. ARGV[1], '+', 'LIMIT', 0, ARGV[2]))
`);

/** While orders from format 1 are not indexed, it indexes some and returns nothing. */
export const orders = new Script<Values | null>(`${SHARED}${WRITING}
local ids = redis.call('LRANGE', orderIds, 0, ${SCAN_PAGE} - 1)
if #ids > 0 then
  claimFormat()
  indexOrders(inChunks('HMGET', orders, ids))
  redis.call('LTRIM', orderIds, #ids, -1)
  return nil
end
local key = ARGV[1] .. '\\31' .. ARGV[2]
for index, member in ipairs(redis.call('ZRANGEBYLEX', orderIndex, '(' .. key .. '\\31' .. ARGV[3], '(' .. key .. ' ', 'LIMIT', 0, ARGV[4])) do
  ids[index] = string.sub(member, #key + 2)
end
return inChunks('HMGET', orders, ids)
`);

export const events = new Script<[id: string, cells: [name: string, batch: string]][]>(`${SHARED}
local found = redis.call('XRANGE', events, ARGV[1], '(' .. ARGV[2] .. '-0')
found[#found + 1] = redis.call('XRANGE', events, ARGV[2], '+', 'COUNT', 1)[1]
return found
`);

/** Its lists are the names and values that are expected, and then the next state. */
export const replaceState = new Script<number>(`${SHARED}${WRITING}
local expected, eventCount, orderCount, task = nextList(), unpack(nextList())
for index = 1, #expected, 2 do
  local blank = expected[index] == 'task' and '' or '0'
  if (redis.call('HGET', state, expected[index]) or blank) ~= expected[index + 1] then return 0 end
end
claimFormat()
redis.call('HINCRBY', state, 'commits', 1)
redis.call('HSET', state, 'events', eventCount, 'orders', orderCount, 'task', task)
if eventCount == '0' and task == '' and redis.call('EXISTS', items) == 0 then redis.call('DEL', state, format) end
return 1
`);

/** UNLINK frees the memory in the background. */
export const erase = new Script<number>(`${SHARED}${WRITING}
if not isTask(ARGV[1]) then return 0 end
local records = redis.call('HLEN', items) + redis.call('HLEN', orders)
for _, key in ipairs(KEYS) do
  if key ~= state and key ~= format then redis.call('UNLINK', key) end
end
return records
`);

export const deleteReceipts = new Script<number>(`${SHARED}
local keys = redis.call('ZRANGEBYSCORE', receiptAges, '-inf', now - ARGV[1], 'LIMIT', 0, ${DELETE_BATCH})
inChunks('HDEL', receipts, keys)
inChunks('ZREM', receiptAges, keys)
return #keys
`);
