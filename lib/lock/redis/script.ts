import { hashTag, LUA_PRELUDE, Script } from '../../db/redis.ts';
import { CLAIM_WINDOW_MS, GROUP_BYTES, RESULT_TTL_MS } from '../backend.ts';

export const CHANNEL_PREFIX = 'stocklock:wake:';
export const KEY_PREFIX = 'stocklock:lock:';
/** A lock's keys outlive an offer by at least this, and go away without a reaper too. */
export const IDLE_TTL_MS = 60_000;

export function keysOf(key: string): [holders: string, ...others: string[]] {
  const holders = KEY_PREFIX + hashTag(key);
  return [holders, `${holders}:queued`, `${holders}:data`, `${holders}:results`, `${holders}:old-results`];
}

/*
 * holders   sorted set: ids, by the end of their leases. An offer ends on an even millisecond, and a lease that
 *           is claimed on an odd one, so that a plain ZADD can claim it. An id is "<client>:<number>"
 * queue     sorted set: waiters' ids, by their places
 * data      hash:
 *   <id>          a request: "<keepUntil> <server> <group> <permits> <takesOffer> <holder>\n<payload>"
 *   fence:<id>    a holder's fence
 *   taken:<id>    the ids whose jobs a holder has
 *   limit         at most the fewest permits that a holder allows
 *   fence, note, server
 * results, oldResults   hashes: id to result, or to '' for a waiter that was skipped
 *
 * Lua defines each function anew on every run, so the most frequent calls come first and return early.
 */
const JOIN = `
local holders, queue, data, results, oldResults = unpack(KEYS)
local call, id, leaseMs = ARGV[1], ARGV[2], ARGV[3]

local function whole(number) return string.format('%d', number) end
local function endAt(index) return tonumber(redis.call('ZRANGE', holders, index, index, 'WITHSCORES')[2]) or now end
local function waiting() return string.format('waiting\\n%d\\n%d', endAt('0') - now, now) end
local function resultOf(id) return redis.call('HGET', results, id) or redis.call('HGET', oldResults, id) end

-- A replica or a backup may have jobs whose callers have long had another answer. So a job is filed under
-- its run of the server, and after a failover or a restart only its own caller runs it.
local function learnServer()
  local info = redis.pcall('INFO', 'server')
  local server = type(info) == 'string' and string.match(info, 'run_id:(%x%x%x%x%x%x%x%x)') or '-'
  redis.call('HSET', data, 'server', server)
  return server
end

if call == 'join' then
  local maxQueue, isUrgent, keepMs, terms = unpack(ARGV, 4)
  local hasJob = string.sub(terms, 1, 1) ~= '-'
  local server = hasJob and (redis.call('HGET', data, 'server') or learnServer()) or '-'
  local request = whole(now + keepMs) .. ' ' .. server .. ' ' .. terms
  if not (hasJob and resultOf(id)) and redis.call('HSETNX', data, id, request) == 1 then
    redis.call('ZADD', queue, whole(nowMicros - isUrgent * 2 ^ 52), id)
    local length = redis.call('ZCARD', queue)
    if length > 1 and length <= tonumber(maxQueue) and isUrgent == '0' then return waiting() end
  end
end
`;

const GRANTING = `
local undelivered = {}
local function reply(text) return undelivered[1] and {text, undelivered} or text end

-- Where channels are sharded, a script may not publish to another slot. Its caller then does.
local function notify(id, news)
  local channel, message = '${CHANNEL_PREFIX}' .. string.match(id, '^[^:]+'), id .. '\\n' .. news
  if type(redis.pcall('PUBLISH', channel, message)) ~= 'number' then table.insert(undelivered, {channel, message}) end
end

-- A request that is missing, as after an eviction, counts as a mutex's that was abandoned.
local function parse(request)
  local keepUntil, server, group, permits, takesOffer, holder =
    string.match(request or '0 - - 1 0 {}', '^(%d+) (%S+) (%S+) (%d+) (%d) ([^\\n]*)')
  return {isAbandoned = tonumber(keepUntil) <= now, server = server, group = group, permits = tonumber(permits),
    takesOffer = takesOffer == '1', holder = holder}
end

-- Removes from the queue, and returns, the waiters that isChosen picks.
local function dequeue(isChosen)
  local ids, chosen = redis.call('ZRANGE', queue, 0, -1), {}
  for index, request in ipairs(inChunks('HMGET', data, ids)) do
    if isChosen(ids[index], request) then table.insert(chosen, ids[index]) end
  end
  inChunks('ZREM', queue, chosen)
  return chosen
end

local function takenBy(id)
  local text, ids = redis.call('HGET', data, 'taken:' .. id), {}
  for each in string.gmatch(text or '', '%S+') do table.insert(ids, each) end
  return ids, text
end

-- A group's holder gets the note and the waiting jobs, and the same jobs if it asks again.
local function granted(id, fence, group)
  if group == '-' then return 'granted\\n' .. fence end
  local taken, hasAsked = takenBy(id)
  if not hasAsked then
    local bytes, wanted = 0, redis.call('EXISTS', queue) == 1 and learnServer() .. ' ' .. group
    taken = dequeue(function(_, request)
      local keepUntil, kind = string.match(request or '', '^(%d+) (%S+ %S+)')
      if bytes >= ${GROUP_BYTES} or kind ~= wanted or tonumber(keepUntil) <= now then return false end
      bytes = bytes + #request
      return true
    end)
    redis.call('HSET', data, 'taken:' .. id, table.concat(taken, ' '))
  end
  local lines = {'granted', fence, string.match(redis.call('HGET', data, 'note') or '', '^' .. group .. ' (.*)') or ''}
  for index, request in ipairs(inChunks('HMGET', data, taken)) do
    table.insert(lines, taken[index] .. string.sub(request, (string.find(request, '\\n', 1, true))))
  end
  return table.concat(lines, '\\n')
end

-- Offers short leases to the first waiters, for as long as there is room.
local function admit(caller)
  local count, claimBy = redis.call('ZCARD', holders), whole(now + ${CLAIM_WINDOW_MS} + now % 2)
  repeat
    local first = redis.call('ZRANGE', queue, '0', '0')[1]
    if not first then return end
    local request, fence, limit = unpack(redis.call('HMGET', data, first, 'fence', 'limit'))
    local waiter = parse(request)
    if waiter.isAbandoned then
      redis.call('ZREM', queue, first)
      redis.call('HDEL', data, first)
    else
      if count >= waiter.permits then return end
      limit = math.min(count == 0 and waiter.permits or limit or 0, waiter.permits)
      if count >= limit then
        limit = waiter.permits
        for _, other in ipairs(inChunks('HMGET', data, redis.call('ZRANGE', holders, 0, -1))) do
          limit = math.min(limit, parse(other).permits)
        end
        if count >= limit then return end
      end
      count, fence = count + 1, whole(math.max((fence or 0) + 1, nowMicros))
      redis.call('ZREM', queue, first)
      redis.call('ZADD', holders, claimBy, first)
      redis.call('HSET', data, 'fence', fence, 'fence:' .. first, fence, 'limit', whole(limit))
      if first ~= caller then notify(first, waiter.takesOffer and claimBy .. '\\n' .. granted(first, fence, waiter.group) or '') end
    end
  until count >= waiter.permits and not waiter.isAbandoned
end
`;

const LEAVE = `
local function keepKeys()
  local ttl = whole(math.max(endAt('-1') - now, 0) + ${2 * IDLE_TTL_MS})
  for _, key in ipairs({holders, queue, data}) do redis.call('PEXPIRE', key, ttl) end
end

local function extend(id, endsAt)
  redis.call('ZADD', holders, whole(endsAt + 1 - endsAt % 2), id)
  keepKeys()
end

local function removeLease(id)
  inChunks('HDEL', data, (takenBy(id)))
  redis.call('HDEL', data, id, 'fence:' .. id, 'taken:' .. id, 'note')
  redis.call('ZREM', holders, id)
end

-- A hash's fields cannot expire, so two hashes take turns.
local function saveResults(idsAndResults, first)
  local ttl = redis.call('PTTL', results)
  if ttl >= 0 and ttl < ${RESULT_TTL_MS} then redis.call('RENAME', results, oldResults) end
  inChunks('HSET', results, idsAndResults, first)
  if ttl < ${RESULT_TTL_MS} then redis.call('PEXPIRE', results, ${2 * RESULT_TTL_MS}) end
end

local function statusWithoutLease()
  if redis.call('HEXISTS', data, id) == 1 then return waiting() end
  local result = resultOf(id)
  return not result and 'missing' or result == '' and 'withdrawn' or 'served\\n' .. result
end

-- leaseMs is what stays of the lease. After the note come pairs of an id and its result.
if call == 'leave' then
  local endsAt, note, hasResults = tonumber(redis.call('ZSCORE', holders, id)), ARGV[4], #ARGV > 4
  if not endsAt and redis.call('ZREM', queue, id) == 0 then return statusWithoutLease() end
  local isClaimed = endsAt and endsAt % 2 == 1
  if not isClaimed and not hasResults and takenBy(id)[1] then return waiting() end
  if hasResults then saveResults(ARGV, 5) end
  if not endsAt then
    redis.call('HDEL', data, id)
  elseif leaseMs ~= '0' and endsAt > now then
    inChunks('HDEL', data, (takenBy(id)))
    extend(id, now + leaseMs)
    for _, first in ipairs(redis.call('ZRANGE', queue, 0, 0)) do notify(first, '') end
  else
    removeLease(id)
  end
  if note ~= '' then redis.call('HSET', data, 'note', note) end
  admit()
  for index = 5, #ARGV, 2 do notify(ARGV[index], '\\nserved\\n' .. ARGV[index + 1]) end
  if redis.call('PTTL', holders) < ${IDLE_TTL_MS + CLAIM_WINDOW_MS} then keepKeys() end
  return reply(not isClaimed and 'withdrawn' or endsAt > now and 'released' or 'missing')
end
`;

const OTHER_CALLS = `
-- Release 0.1.0 kept a hash here. Its lease is honoured, and its scripts fail on the sorted set.
if redis.call('TYPE', holders).ok == 'hash' then
  local owner, endsAt = unpack(redis.call('HMGET', holders, 'owner', 'expiresAt'))
  redis.call('DEL', holders)
  redis.call('HDEL', data, 'limit')
  if owner then extend(owner, endsAt) end
end

-- Returns how many leases had expired. The caller may still claim its own, since nobody has taken its place.
-- A process that missed one offer would miss the next, so all of its waiters are skipped at once.
local function expireAndAdmit(caller)
  local expired = redis.call('ZRANGEBYSCORE', holders, '-inf', whole(now))
  for _, holder in ipairs(expired) do
    local isClaimed, client = redis.call('ZSCORE', holders, holder) % 2 == 1, string.match(holder, '^[^:]+:')
    if not isClaimed and holder ~= caller then
      local skipped = dequeue(function(each) return string.sub(each, 1, #client) == client end)
      inChunks('HDEL', data, skipped)
      table.insert(skipped, holder)
      for _, each in ipairs(skipped) do saveResults({each, ''}) end
    end
    if isClaimed or holder ~= caller then removeLease(holder) end
  end
  admit(caller)
  return #expired
end

if call == 'join' or call == 'check' then
  expireAndAdmit(id)
  if call == 'join' and redis.call('ZCARD', queue) > tonumber(ARGV[4]) and redis.call('ZREM', queue, id) == 1 then
    redis.call('HDEL', data, id)
    keepKeys()
    return reply('refused')
  elseif not redis.call('ZSCORE', holders, id) then
    keepKeys()
    return reply(statusWithoutLease())
  end
  extend(id, now + leaseMs)
  local request, fence = unpack(redis.call('HMGET', data, id, 'fence:' .. id))
  return reply(granted(id, fence or 0, parse(request).group))

elseif call == 'renew' then
  local fromId, terms = unpack(ARGV, 4)
  local owner = redis.call('ZSCORE', holders, fromId) and fromId or id
  local endsAt = tonumber(redis.call('ZSCORE', holders, owner))
  if not endsAt or endsAt % 2 == 1 and endsAt <= now then return 'lost' end
  if owner ~= id then
    redis.call('HSET', data, id, '0 - ' .. terms, 'fence:' .. id, redis.call('HGET', data, 'fence:' .. owner) or 0)
    removeLease(owner)
  end
  extend(id, now + leaseMs)
  return 'renewed'

elseif call == 'forceRelease' then
  local hadLease = endAt(-1) > now
  for _, holder in ipairs(redis.call('ZRANGE', holders, 0, -1)) do removeLease(holder) end
  admit()
  keepKeys()
  return reply(tostring(hadLease))

elseif call == 'reap' then
  local abandoned = dequeue(function(_, request) return parse(request).isAbandoned end)
  inChunks('HDEL', data, abandoned)
  local expired = expireAndAdmit()
  if expired + #abandoned > 0 then keepKeys() end
  return reply(expired .. '\\n' .. #abandoned)
end

-- 'inspect': the queue's length, and then a line of JSON for each holder.
local lines = {0}
for _, request in ipairs(inChunks('HMGET', data, redis.call('ZRANGE', queue, 0, -1))) do
  if not parse(request).isAbandoned then lines[1] = lines[1] + 1 end
end
for _, holder in ipairs(redis.call('ZRANGE', holders, 0, -1)) do
  local endsAt = tonumber(redis.call('ZSCORE', holders, holder))
  local request, fence = unpack(redis.call('HMGET', data, holder, 'fence:' .. holder))
  if endsAt % 2 == 0 then
    lines[1] = lines[1] + 1
  elseif endsAt > now then
    table.insert(lines, string.format('[%s,%s,%d]', parse(request).holder, fence or 0, endsAt))
  end
end
return table.concat(lines, '\\n')
`;

/** One script for every call, so that a server which has forgotten it cannot run two calls out of order. */
export const script = new Script<string | [reply: string, undelivered: [channel: string, message: string][]]>(
  LUA_PRELUDE + JOIN + GRANTING + LEAVE + OTHER_CALLS,
);
