import { hashTag, LUA_PRELUDE, Script } from '../../db/redis.ts';
import { CLAIM_WINDOW_MS, GROUP_BYTES, RESULT_TTL_MS } from '../backend.ts';

export const CHANNEL_PREFIX = 'stocklock:wake:';
export const KEY_PREFIX = 'stocklock:lock:';
/** How long a lock's keys outlive its leases, so that they go away without a reaper too. */
export const IDLE_TTL_MS = 120_000;

export const keysOf = (key: string): string[] =>
  ['', ':queued', ':data', ':results', ':old-results'].map((ending) => KEY_PREFIX + hashTag(key) + ending);

/*
 * holders   sorted set: each holder's id, by the end of its lease. An id is "<client>:<number>"
 * queue     sorted set: each waiter's id, by its place
 * data      hash:
 *   <id>          a waiter: "<keepUntil> <permits> <offer> <group> <server> <holder>\n<payload>"
 *   lease:<id>    a holder: "<fence> <permits> <claimBy> <holder>". To claim it is to move its end
 *   taken:<id>    the ids whose jobs it has
 *   limit         at most the fewest permits that a holder allows
 *   fence, note, server
 * results, oldResults   hashes: id to result, or to '' for a waiter that was skipped
 */
const RECORDS = `
local holders, queue, data, results, oldResults = unpack(KEYS)
local undelivered = {}

-- Where channels are sharded, a script may not publish to another slot. Its caller then does.
local function notify(id, news)
  local channel, message = '${CHANNEL_PREFIX}' .. string.match(id, '^[^:]+'), id .. '\\n' .. news
  if type(redis.pcall('PUBLISH', channel, message)) ~= 'number' then table.insert(undelivered, {channel, message}) end
end

local function whole(number) return string.format('%d', number) end
local function endAt(index) return tonumber(redis.call('ZRANGE', holders, index, index, 'WITHSCORES')[2]) or now end
local function isAbandoned(waiter) return not waiter or tonumber(string.match(waiter, '^%d+')) <= now end

local function leaseOf(id)
  local expiresAt = tonumber(redis.call('ZSCORE', holders, id))
  if not expiresAt then return end
  local fence, permits, claimBy, holder = string.match(redis.call('HGET', data, 'lease:' .. id) or '0 1 0 {}', '^(%d+) (%d+) (%d+) (.*)')
  return {fence = fence, permits = permits, holder = holder, expiresAt = expiresAt, isClaimed = expiresAt ~= tonumber(claimBy)}
end

local function addLease(id, fence, permits, claimBy, holder)
  redis.call('ZADD', holders, claimBy, id)
  redis.call('HSET', data, 'lease:' .. id, table.concat({fence, permits, claimBy, holder}, ' '))
end

-- The half keeps a claimed lease from ever ending at its claimBy.
local function extend(id, leaseMs) redis.call('ZADD', holders, now + leaseMs + 0.5, id) end

local function takenBy(id)
  local taken = {}
  for each in string.gmatch(redis.call('HGET', data, 'taken:' .. id) or '', '%S+') do table.insert(taken, each) end
  return taken
end

local function removeLease(id)
  inChunks('HDEL', data, takenBy(id))
  redis.call('HDEL', data, 'lease:' .. id, 'taken:' .. id, 'note')
  redis.call('ZREM', holders, id)
end

local function keepKeys()
  local ttl = whole(math.max(endAt(-1) - now, 0) + ${IDLE_TTL_MS})
  for _, key in ipairs({holders, queue, data}) do redis.call('PEXPIRE', key, ttl) end
end

-- A hash's fields cannot expire, so two hashes take turns.
local function saveResults(idsAndResults)
  local ttl = redis.call('PTTL', results)
  if ttl >= 0 and ttl < ${RESULT_TTL_MS} then redis.call('RENAME', results, oldResults) end
  inChunks('HSET', results, idsAndResults)
  if ttl < ${RESULT_TTL_MS} then redis.call('PEXPIRE', results, ${2 * RESULT_TTL_MS}) end
end

-- Removes from the queue, and returns, the waiters that isChosen picks.
local function dequeue(isChosen)
  local ids, chosen = redis.call('ZRANGE', queue, 0, -1), {}
  for index, waiter in ipairs(inChunks('HMGET', data, ids)) do
    if isChosen(ids[index], waiter) then table.insert(chosen, ids[index]) end
  end
  inChunks('ZREM', queue, chosen)
  return chosen
end

-- Release 0.1.0 kept a hash here. Its lease is honoured, and its scripts fail on the sorted set.
if redis.call('TYPE', holders).ok == 'hash' then
  local id, expiresAt = unpack(redis.call('HMGET', holders, 'owner', 'expiresAt'))
  redis.call('DEL', holders)
  if id then redis.call('ZADD', holders, expiresAt, id) end
  redis.call('HSET', data, 'limit', 1)
end
`;

const GRANTING = `
-- A replica or a backup may have jobs whose callers have long had another answer. So a job is filed under
-- its run of the server, and after a failover or a restart only its own caller runs it.
local function learnServer()
  local info = redis.pcall('INFO', 'server')
  local server = type(info) == 'string' and string.match(info, 'run_id:(%x%x%x%x%x%x%x%x)') or '-'
  redis.call('HSET', data, 'server', server)
  return server
end

local function takeJobs(id, group)
  if redis.call('HEXISTS', data, 'taken:' .. id) == 1 then return takenBy(id) end
  local bytes, wanted = 0, redis.call('EXISTS', queue) == 1 and group .. ' ' .. learnServer()
  local taken = dequeue(function(_, waiter)
    if bytes >= ${GROUP_BYTES} or isAbandoned(waiter) then return false end
    if string.match(waiter, '^%d+ %d+ %d (%S+ %S+)') ~= wanted then return false end
    bytes = bytes + #waiter
    return true
  end)
  redis.call('HSET', data, 'taken:' .. id, table.concat(taken, ' '))
  return taken
end

local function describeGrant(id, fence, group)
  if group == '-' then return 'granted\\n' .. fence end
  local lines = {'granted', fence, string.match(redis.call('HGET', data, 'note') or '', '^' .. group .. ' (.*)') or ''}
  local taken = takeJobs(id, group)
  for index, waiter in ipairs(inChunks('HMGET', data, taken)) do
    table.insert(lines, taken[index] .. string.sub(waiter, (string.find(waiter, '\\n', 1, true))))
  end
  return table.concat(lines, '\\n')
end

-- Gives short leases to the first waiters, for as long as there is room.
local function admit(caller)
  local count, claimBy = redis.call('ZCARD', holders), whole(now + ${CLAIM_WINDOW_MS})
  for id in function() return redis.call('ZRANGE', queue, 0, 0)[1] end do
    local waiter, fence, limit = unpack(redis.call('HMGET', data, id, 'fence', 'limit'))
    if not isAbandoned(waiter) then
      local permits, offer, group, holder = string.match(waiter, '^%d+ (%d+) (%d) (%S+) %S+ ([^\\n]*)')
      if count >= tonumber(permits) then return end
      if count == 0 or count >= (tonumber(limit) or 0) then
        limit = permits
        for _, each in ipairs(redis.call('ZRANGE', holders, 0, -1)) do limit = math.min(limit, leaseOf(each).permits) end
        if count >= tonumber(limit) then return end
      end
      count, fence = count + 1, whole(math.max((fence or 0) + 1, nowMicros))
      redis.call('HSET', data, 'fence', fence, 'limit', math.min(limit, permits))
      addLease(id, fence, permits, claimBy, holder)
      redis.call('ZREM', queue, id)
      if id ~= caller then notify(id, offer == '1' and claimBy .. '\\n' .. describeGrant(id, fence, group) or '') end
    else
      redis.call('ZREM', queue, id)
    end
    redis.call('HDEL', data, id)
  end
end

-- A process that missed one turn would miss the next, so all of its waiters go at once.
local function skipClientOf(id)
  local client = string.match(id, '^[^:]+:')
  for _, skipped in ipairs(dequeue(function(each) return string.sub(each, 1, #client) == client end)) do
    redis.call('HDEL', data, skipped)
    saveResults({skipped, ''})
  end
  saveResults({id, ''})
end

-- Returns how many leases had expired. The caller may still claim its own, since nobody has taken its place.
local function expire(caller)
  local expired = redis.call('ZRANGEBYSCORE', holders, '-inf', whole(now))
  for _, id in ipairs(expired) do
    local isClaimed = leaseOf(id).isClaimed
    if not isClaimed and id ~= caller then skipClientOf(id) end
    if isClaimed or id ~= caller then removeLease(id) end
  end
  return #expired
end

local function waiting() return 'waiting\\n' .. whole(endAt(0) - now) .. '\\n' .. whole(now) end

local function resultOf(id) return redis.call('HGET', results, id) or redis.call('HGET', oldResults, id) end

-- Of one who holds no lease.
local function statusOf(id)
  if redis.call('HEXISTS', data, id) == 1 then return waiting() end
  local result = resultOf(id)
  return not result and 'missing' or result == '' and 'withdrawn' or 'served\\n' .. result
end
`;

const CALLS = `
local calls = {}

function calls.check(id, leaseMs, group)
  expire(id)
  admit(id)
  local lease = leaseOf(id)
  if lease then extend(id, leaseMs) end
  keepKeys()
  return lease and describeGrant(id, lease.fence, group) or statusOf(id)
end

function calls.join(id, leaseMs, group, keepMs, permits, offer, maxQueue, isUrgent, holder, payload)
  local waiter, lease, server = unpack(redis.call('HMGET', data, id, 'lease:' .. id, 'server'))
  if waiter or lease or resultOf(id) then return calls.check(id, leaseMs, group) end
  server = group == '-' and '-' or server or learnServer()
  redis.call('HSET', data, id, table.concat({whole(now + keepMs), permits, offer, group, server, holder}, ' ') .. '\\n' .. payload)
  redis.call('ZADD', queue, whole(isUrgent == '1' and nowMicros - 2 ^ 52 or nowMicros), id)
  local length = redis.call('ZCARD', queue)
  if length > 1 and length <= tonumber(maxQueue) and isUrgent == '0' then return waiting() end
  expire(id)
  admit(id)
  if redis.call('ZCARD', queue) > tonumber(maxQueue) and redis.call('ZREM', queue, id) == 1 then
    redis.call('HDEL', data, id)
    return 'refused'
  end
  return calls.check(id, leaseMs, group)
end

function calls.renew(id, leaseMs, fromId, holder)
  local lease = leaseOf(fromId) or leaseOf(id)
  if not lease or lease.isClaimed and lease.expiresAt <= now then return 'lost' end
  if fromId ~= id then
    addLease(id, lease.fence, lease.permits, 0, holder)
    removeLease(fromId)
  end
  extend(id, leaseMs)
  keepKeys()
  return 'renewed'
end

-- After the note come pairs of an id and its result.
function calls.leave(id, keepMs, note)
  local lease, idsAndResults = leaseOf(id), {}
  if not lease then
    if redis.call('ZREM', queue, id) == 0 then return statusOf(id) end
    redis.call('HDEL', data, id)
    admit()
    return 'withdrawn'
  end
  for index = 5, #ARGV do idsAndResults[index - 4] = ARGV[index] end
  if not lease.isClaimed and #takenBy(id) > #idsAndResults then return waiting() end
  if #idsAndResults > 0 then saveResults(idsAndResults) end
  if keepMs ~= '0' and lease.expiresAt > now then
    inChunks('HDEL', data, takenBy(id))
    extend(id, keepMs)
    for _, first in ipairs(redis.call('ZRANGE', queue, 0, 0)) do notify(first, '') end
  else
    removeLease(id)
  end
  if note ~= '' then redis.call('HSET', data, 'note', note) end
  admit()
  for index = 1, #idsAndResults, 2 do notify(idsAndResults[index], '\\nserved\\n' .. idsAndResults[index + 1]) end
  keepKeys()
  return not lease.isClaimed and 'withdrawn' or lease.expiresAt > now and 'released' or 'missing'
end

function calls.forceRelease()
  local hadLease = endAt(-1) > now
  for _, id in ipairs(redis.call('ZRANGE', holders, 0, -1)) do removeLease(id) end
  admit()
  keepKeys()
  return tostring(hadLease)
end

-- The queue's length, and then a line of JSON for each holder.
function calls.inspect()
  local lines = {0}
  for _, waiter in ipairs(inChunks('HMGET', data, redis.call('ZRANGE', queue, 0, -1))) do
    if not isAbandoned(waiter) then lines[1] = lines[1] + 1 end
  end
  for _, id in ipairs(redis.call('ZRANGE', holders, 0, -1)) do
    local lease = leaseOf(id)
    if not lease.isClaimed then
      lines[1] = lines[1] + 1
    elseif lease.expiresAt > now then
      table.insert(lines, string.format('[%s,%s,%d]', lease.holder, lease.fence, lease.expiresAt))
    end
  end
  return table.concat(lines, '\\n')
end

function calls.reap()
  local abandoned = dequeue(function(_, waiter) return isAbandoned(waiter) end)
  inChunks('HDEL', data, abandoned)
  local expired = expire()
  admit()
  if expired + #abandoned > 0 then keepKeys() end
  return expired .. '\\n' .. #abandoned
end

return {calls[ARGV[1]](unpack(ARGV, 2, math.min(#ARGV, 11))), undelivered}
`;

/** One script for every call, so that a server which has forgotten it cannot run two calls out of order. */
export const script = new Script<[reply: string, undelivered: [channel: string, message: string][]]>(
  LUA_PRELUDE + RECORDS + GRANTING + CALLS,
);
