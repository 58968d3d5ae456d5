import { LUA_PRELUDE, Script } from '../../db/redis.ts';
import { CLAIM_WINDOW_MS, GROUP_BYTES, RESULT_TTL_MS } from '../backend.ts';

export const CHANNEL_PREFIX = 'stocklock:wake:';
export const KEY_PREFIX = 'stocklock:lock:';
/** The endings of a lock's keys, in the order in which the script names them. */
export const KEY_SUFFIXES = ['', ':permits', ':queued', ':data', ':results', ':old-results'];
/** How long a lock's keys outlive its leases, so that they go away without a reaper too. */
const IDLE_TTL_MS = 120_000;

/*
 * holders   sorted set: each holder's id, by the end of its lease. An id is "<client>:<number>"
 * limits    sorted set: each holder's id, by the permits that it allows
 * queue     sorted set: each waiter's id, by its place
 * data      hash:
 *   <id>          a waiter: "<keepUntil> <permits> <offer> <group> <server> <payload>"
 *   fence:<id>    a holder's fence
 *   holder:<id>   its description, which is absent until it has claimed the lease
 *   taken:<id>    the ids whose jobs it has
 *   fence, note, server
 * results, oldResults   hashes: id to result, or to '' for a waiter that was skipped
 */
const STATE = `
local holders, limits, queue, data, results, oldResults = unpack(KEYS)
local undelivered = {}

-- Where channels are sharded, a script may not publish to another slot. Its caller then does.
local function notify(id, news)
  local channel, message = '${CHANNEL_PREFIX}' .. string.match(id, '^[^:]+'), id .. '\\n' .. news
  if type(redis.pcall('PUBLISH', channel, message)) == 'number' then return end
  table.insert(undelivered, channel)
  table.insert(undelivered, message)
end

local function whole(number) return string.format('%.0f', number) end
local function scoreAt(set, index) return tonumber(redis.call('ZRANGE', set, index, index, 'WITHSCORES')[2]) end
local function isAbandoned(waiter) return not waiter or tonumber(string.match(waiter, '^%d+')) <= now end

local function keepKeys()
  local ttl = math.max((scoreAt(holders, -1) or 0) - now, 0) + ${IDLE_TTL_MS}
  for _, key in ipairs({holders, limits, queue, data}) do redis.call('PEXPIRE', key, ttl) end
end

-- A hash's fields cannot expire, so two hashes take turns.
local function saveResults(idsAndResults)
  local ttl = redis.call('PTTL', results)
  if ttl >= 0 and ttl < ${RESULT_TTL_MS} then redis.call('RENAME', results, oldResults) end
  inChunks('HSET', results, idsAndResults)
  if ttl < ${RESULT_TTL_MS} then redis.call('PEXPIRE', results, ${2 * RESULT_TTL_MS}) end
end

local function takenBy(id)
  local taken = {}
  for each in string.gmatch(redis.call('HGET', data, 'taken:' .. id) or '', '%S+') do table.insert(taken, each) end
  return taken
end

local function addHolder(id, permits, fence, expiresAt)
  redis.call('ZADD', holders, expiresAt, id)
  redis.call('ZADD', limits, permits, id)
  redis.call('HSET', data, 'fence:' .. id, fence)
end

local function removeHolder(id)
  inChunks('HDEL', data, takenBy(id))
  redis.call('HDEL', data, 'fence:' .. id, 'holder:' .. id, 'taken:' .. id, 'note')
  redis.call('ZREM', holders, id)
  redis.call('ZREM', limits, id)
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
  local id, fence, expiresAt, holder = unpack(redis.call('HMGET', holders, 'owner', 'fence', 'expiresAt', 'holder'))
  redis.call('DEL', holders)
  if id then
    addHolder(id, 1, fence, expiresAt)
    redis.call('HSET', data, 'holder:' .. id, holder or '{}')
  end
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

local function describeGrant(id, group)
  local fence, note = unpack(redis.call('HMGET', data, 'fence:' .. id, 'note'))
  local lines = {'granted', fence, string.match(note or '', '^' .. group .. ' (.*)') or ''}
  local taken = group == '-' and {} or takeJobs(id, group)
  for index, waiter in ipairs(inChunks('HMGET', data, taken)) do
    table.insert(lines, taken[index])
    table.insert(lines, string.sub(waiter, string.match(waiter, '^%d+ %d+ %d %S+ %S+ ()')))
  end
  return table.concat(lines, '\\n')
end

-- Gives short leases to the first waiters, for as long as there is room.
local function admit(caller)
  for id in function() return redis.call('ZRANGE', queue, 0, 0)[1] end do
    local waiter = redis.call('HGET', data, id)
    local permits, offer, group = string.match(waiter or '', '^%d+ (%d+) (%d) (%S+)')
    local isWaiting = not isAbandoned(waiter)
    if isWaiting and redis.call('ZCARD', holders) >= math.min(permits, scoreAt(limits, 0) or permits) then return end
    redis.call('ZREM', queue, id)
    redis.call('HDEL', data, id)
    if isWaiting then
      local fence = whole(math.max((redis.call('HGET', data, 'fence') or 0) + 1, nowMicros))
      redis.call('HSET', data, 'fence', fence)
      addHolder(id, permits, fence, now + ${CLAIM_WINDOW_MS})
      if id ~= caller then
        notify(id, offer == '1' and whole(now + ${CLAIM_WINDOW_MS}) .. '\\n' .. describeGrant(id, group) or '')
      end
    end
  end
end

-- A process that missed one turn would miss the next, so all of its waiters go at once.
local function skipClientOf(id)
  local client, marks = string.match(id, '^[^:]+:'), {id, ''}
  for _, skipped in ipairs(dequeue(function(each) return string.sub(each, 1, #client) == client end)) do
    redis.call('HDEL', data, skipped)
    table.insert(marks, skipped)
    table.insert(marks, '')
  end
  saveResults(marks)
end

-- Returns how many leases had expired. The caller may still claim its own, since nobody has taken its place.
local function expire(caller)
  local expired = redis.call('ZRANGEBYSCORE', holders, '-inf', now)
  for _, id in ipairs(expired) do
    local isClaimed = redis.call('HEXISTS', data, 'holder:' .. id) == 1
    if not isClaimed and id ~= caller then skipClientOf(id) end
    if isClaimed or id ~= caller then removeHolder(id) end
  end
  return #expired
end

local function claim(id, leaseMs, holder)
  redis.call('HSET', data, 'holder:' .. id, holder)
  redis.call('ZADD', holders, now + leaseMs, id)
  keepKeys()
end

-- Of one who holds no lease.
local function statusOf(id)
  if redis.call('HEXISTS', data, id) == 1 then
    return 'waiting\\n' .. whole((scoreAt(holders, 0) or now) - now) .. '\\n' .. whole(now)
  end
  local result = redis.call('HGET', results, id) or redis.call('HGET', oldResults, id)
  return not result and 'missing' or result == '' and 'withdrawn' or 'served\\n' .. result
end
`;

const CALLS = `
local calls = {}

function calls.check(id, leaseMs, holder, group)
  if expire(id) > 0 then admit(id) end
  if not redis.call('ZSCORE', holders, id) then
    keepKeys()
    return statusOf(id)
  end
  claim(id, leaseMs, holder)
  return describeGrant(id, group)
end

function calls.join(id, leaseMs, holder, group, keepMs, permits, offer, maxQueue, isUrgent, payload)
  local isRepeat = redis.call('ZSCORE', holders, id) or statusOf(id) ~= 'missing'
  if isRepeat then return calls.check(id, leaseMs, holder, group) end
  local server = group == '-' and '-' or redis.call('HGET', data, 'server') or learnServer()
  redis.call('HSET', data, id, table.concat({whole(now + keepMs), permits, offer, group, server, payload}, ' '))
  redis.call('ZADD', queue, isUrgent == '1' and nowMicros - 2 ^ 52 or nowMicros, id)
  local length = redis.call('ZCARD', queue)
  if expire(id) == 0 and length > 1 and length <= tonumber(maxQueue) and isUrgent == '0' then return statusOf(id) end
  admit(id)
  if redis.call('ZCARD', queue) > tonumber(maxQueue) and redis.call('ZREM', queue, id) == 1 then
    redis.call('HDEL', data, id)
    return 'refused'
  end
  return calls.check(id, leaseMs, holder, group)
end

function calls.renew(id, leaseMs, holder, fromId)
  local expiresAt = tonumber(redis.call('ZSCORE', holders, fromId) or redis.call('ZSCORE', holders, id))
  if not expiresAt or expiresAt <= now and redis.call('HEXISTS', data, 'holder:' .. fromId) == 1 then return 'lost' end
  local fence = fromId ~= id and redis.call('HGET', data, 'fence:' .. fromId)
  if fence then
    addHolder(id, redis.call('ZSCORE', limits, fromId), fence, expiresAt)
    removeHolder(fromId)
  end
  claim(id, leaseMs, holder)
  return 'renewed'
end

-- After the note come pairs of an id and its result.
function calls.leave(id, keepMs, note)
  local expiresAt, idsAndResults = tonumber(redis.call('ZSCORE', holders, id)), {}
  if not expiresAt then
    if redis.call('ZREM', queue, id) == 0 then return statusOf(id) end
    redis.call('HDEL', data, id)
    admit()
    return 'withdrawn'
  end
  for index = 5, #ARGV do idsAndResults[index - 4] = ARGV[index] end
  local isClaimed = redis.call('HEXISTS', data, 'holder:' .. id) == 1
  if not isClaimed and #takenBy(id) > #idsAndResults then return 'waiting\\n0' end
  if #idsAndResults > 0 then saveResults(idsAndResults) end
  if keepMs ~= '0' and expiresAt > now then
    inChunks('HDEL', data, takenBy(id))
    redis.call('ZADD', holders, now + keepMs, id)
    for _, first in ipairs(redis.call('ZRANGE', queue, 0, 0)) do notify(first, '') end
  else
    removeHolder(id)
  end
  if note ~= '' then redis.call('HSET', data, 'note', note) end
  admit()
  for index = 1, #idsAndResults, 2 do notify(idsAndResults[index], '\\nserved\\n' .. idsAndResults[index + 1]) end
  keepKeys()
  return not isClaimed and 'withdrawn' or expiresAt > now and 'released' or 'missing'
end

function calls.forceRelease()
  local live = redis.call('ZCOUNT', holders, '(' .. whole(now), '+inf')
  for _, id in ipairs(redis.call('ZRANGE', holders, 0, -1)) do removeHolder(id) end
  admit()
  keepKeys()
  return tostring(live)
end

-- The queue's length, and then a line for each holder.
function calls.inspect()
  local lines = {0}
  for _, waiter in ipairs(inChunks('HMGET', data, redis.call('ZRANGE', queue, 0, -1))) do
    if not isAbandoned(waiter) then lines[1] = lines[1] + 1 end
  end
  for _, id in ipairs(redis.call('ZRANGE', holders, 0, -1)) do
    local holder, fence = unpack(redis.call('HMGET', data, 'holder:' .. id, 'fence:' .. id))
    local expiresAt = tonumber(redis.call('ZSCORE', holders, id))
    if not holder then lines[1] = lines[1] + 1
    elseif expiresAt > now then table.insert(lines, '[' .. table.concat({holder, fence, whole(expiresAt)}, ',') .. ']') end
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
export const script = new Script<[reply: string, channelsAndMessages: string[]]>(
  LUA_PRELUDE + STATE + GRANTING + CALLS,
);
