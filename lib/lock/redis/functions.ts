import { CLAIM_WINDOW_MS, GROUP_BYTES, RESULT_TTL_MS } from '../backend.ts';
import { CHANNEL_PREFIX, IDLE_TTL_MS } from './keys.ts';

// The Lua functions that the script's calls share. Each part uses only those above it.

const RECORDS = `
local holders, queue, data, results, oldResults = unpack(KEYS)

local function whole(number) return string.format('%d', number) end

-- A record that is missing, as after an eviction, counts as a mutex's that was abandoned.
local function parse(record)
  local abandonAt, server, group, permits, takesOffer, holder =
    string.match(record or '0 - - 1 0 {}', '^(%d+) (%S+) (%S+) (%d+) (%d) ([^\\n]*)')
  return {
    isAbandoned = tonumber(abandonAt) <= now, server = server, group = group, permits = tonumber(permits),
    takesOffer = takesOffer == '1', holder = holder,
  }
end

-- Removes from the queue, and returns, the waiters that isChosen picks.
local function dequeue(isChosen)
  local ids, chosen = redis.call('ZRANGE', queue, 0, -1), {}
  for index, record in ipairs(inChunks('HMGET', data, ids)) do
    if isChosen(ids[index], record) then table.insert(chosen, ids[index]) end
  end
  inChunks('ZREM', queue, chosen)
  return chosen
end

-- Where channels are sharded, a script may not publish to another slot. Its caller then sends
-- what is undelivered.
local function notify(id, news)
  local channel, message = '${CHANNEL_PREFIX}' .. string.match(id, '^[^:]+'), id .. '\\n' .. news
  local wasPublished = type(redis.pcall('PUBLISH', channel, message)) == 'number'
  if not wasPublished then table.insert(undelivered, {channel, message}) end
end
`;

const JOBS = `
-- A replica or a backup may have jobs whose callers have long had another answer. So a job is filed under
-- its run of the server, and after a failover or a restart only its own caller runs it.
local function learnServer()
  local info = redis.pcall('INFO', 'server')
  local server = type(info) == 'string' and string.match(info, 'run_id:(%x%x%x%x%x%x%x%x)') or '-'
  redis.call('HSET', data, 'server', server)
  return server
end

local function takenBy(id)
  local ids = {}
  for each in string.gmatch(redis.call('HGET', data, 'taken:' .. id) or '', '%S+') do table.insert(ids, each) end
  return ids
end

-- A holder that asks again gets the same jobs.
local function takeJobs(id, group)
  if redis.call('HEXISTS', data, 'taken:' .. id) == 1 then return takenBy(id) end
  local bytes, server = 0, redis.call('EXISTS', queue) == 1 and learnServer()
  local taken = dequeue(function(_, record)
    if bytes >= ${GROUP_BYTES} then return false end
    local waiter = parse(record)
    if waiter.isAbandoned or waiter.group ~= group or waiter.server ~= server then return false end
    bytes = bytes + #record
    return true
  end)
  redis.call('HSET', data, 'taken:' .. id, table.concat(taken, ' '))
  return taken
end

-- A hash's fields cannot expire, so two hashes take turns.
local function saveResults(idsAndResults, first)
  local ttl = redis.call('PTTL', results)
  if ttl >= 0 and ttl < ${RESULT_TTL_MS} then redis.call('RENAME', results, oldResults) end
  inChunks('HSET', results, idsAndResults, first)
  if ttl < ${RESULT_TTL_MS} then redis.call('PEXPIRE', results, ${2 * RESULT_TTL_MS}) end
end

local function resultOf(id) return redis.call('HGET', results, id) or redis.call('HGET', oldResults, id) end
`;

const LEASES = `
local function leaseEnd(id) return tonumber(redis.call('ZSCORE', holders, id)) end

-- Moving a lease's end is what claims it, so that a client can do so with a plain ZADD.
local function isOpenOffer(id, endsAt) return endsAt == tonumber(redis.call('HGET', data, 'offer:' .. id)) end

-- Rank 0 is the lease that ends first, and -1 the one that ends last.
local function leaseEndByRank(rank)
  return tonumber(redis.call('ZRANGE', holders, rank, rank, 'WITHSCORES')[2]) or now
end

local function keepKeys()
  local ttl = whole(math.max(leaseEndByRank('-1') - now, 0) + ${2 * IDLE_TTL_MS})
  for _, key in ipairs({holders, queue, data}) do redis.call('PEXPIRE', key, ttl) end
end

-- One millisecond more, since 'now' is rounded down.
local function setLease(id, endsAt)
  redis.call('ZADD', holders, whole(endsAt + 1), id)
  redis.call('HDEL', data, 'offer:' .. id)
  keepKeys()
end

local function removeLease(id)
  inChunks('HDEL', data, takenBy(id))
  redis.call('HDEL', data, id, 'fence:' .. id, 'offer:' .. id, 'taken:' .. id, 'note')
  redis.call('ZREM', holders, id)
end
`;

const STATUSES = `
-- Each is the lines of a Status. This one adds the server's time.
local function waiting() return string.format('waiting\\n%d\\n%d', leaseEndByRank('0') - now, now) end

local function granted(id, fence, group)
  if group == '-' then return 'granted\\n' .. fence end
  local note = string.match(redis.call('HGET', data, 'note') or '', '^' .. group .. ' (.*)')
  local lines, taken = {'granted', fence, note or ''}, takeJobs(id, group)
  for index, record in ipairs(inChunks('HMGET', data, taken)) do
    local payload = string.sub(record, string.find(record, '\\n', 1, true) + 1)
    table.insert(lines, taken[index] .. '\\n' .. payload)
  end
  return table.concat(lines, '\\n')
end

local function statusWithoutLease(id)
  if redis.call('HEXISTS', data, id) == 1 then
    if redis.call('EXISTS', holders) == 1 then return waiting() end
    -- There is nobody to wait for, so a key was evicted.
    removeLease(id)
  end
  local result = resultOf(id)
  if not result then return 'missing' end
  return result == '' and 'withdrawn' or 'served\\n' .. result
end
`;

const ADMISSION = `
-- How many holders there may be, with this waiter among them. The stored limit spares reading them all: it is
-- never too high, but may come from a holder that has left.
local function limitWith(waiter, count, storedLimit)
  local limit = waiter.permits
  if count == 0 or count >= limit then return limit end
  if count < storedLimit then return math.min(storedLimit, limit) end
  for _, record in ipairs(inChunks('HMGET', data, redis.call('ZRANGE', holders, 0, -1))) do
    limit = math.min(limit, parse(record).permits)
  end
  return limit
end

-- Offers short leases to the first waiters, for as long as there is room. The caller needs no wake-up.
local function admit(caller)
  local count, claimBy = redis.call('ZCARD', holders), whole(now + ${CLAIM_WINDOW_MS})
  while true do
    local id = redis.call('ZRANGE', queue, '0', '0')[1]
    if not id then return end
    local record, lastFence, storedLimit = unpack(redis.call('HMGET', data, id, 'fence', 'limit'))
    local waiter = parse(record)
    if waiter.isAbandoned then
      redis.call('ZREM', queue, id)
      redis.call('HDEL', data, id)
    else
      local limit = limitWith(waiter, count, tonumber(storedLimit) or 0)
      if count >= limit then return end
      local fence = whole(math.max((lastFence or 0) + 1, nowMicros))
      redis.call('ZREM', queue, id)
      redis.call('ZADD', holders, claimBy, id)
      redis.call('HSET', data, 'fence', fence, 'fence:' .. id, fence, 'offer:' .. id, claimBy, 'limit', whole(limit))
      if id ~= caller then
        notify(id, waiter.takesOffer and claimBy .. '\\n' .. granted(id, fence, waiter.group) or '')
      end
      count = count + 1
      if count >= waiter.permits then return end
    end
  end
end

-- A process that missed one offer would miss the next, so all of its waiters are skipped at once.
local function skipProcessOf(id)
  local client = string.match(id, '^[^:]+:')
  local skipped = dequeue(function(each) return string.sub(each, 1, #client) == client end)
  inChunks('HDEL', data, skipped)
  removeLease(id)
  table.insert(skipped, id)
  for _, each in ipairs(skipped) do saveResults({each, ''}) end
end

-- Returns how many had expired. The caller may still claim its own offer, since nobody has taken its place.
local function removeExpired(caller)
  local expired = redis.call('ZRANGEBYSCORE', holders, '-inf', whole(now))
  for _, id in ipairs(expired) do
    if not isOpenOffer(id, leaseEnd(id)) then removeLease(id) elseif id ~= caller then skipProcessOf(id) end
  end
  return #expired
end
`;

export const FUNCTIONS = RECORDS + JOBS + LEASES + STATUSES + ADMISSION;
