import { LUA_PRELUDE, Script } from '../../db/redis.ts';
import { CLAIM_WINDOW_MS, GROUP_BYTES, RESULT_TTL_MS } from '../backend.ts';

export const WAKE_CHANNEL_PREFIX = 'stocklock:wake:';
export const NO_GROUP = '-';
/** How long a lock's keys outlive its lease, so that they go away without a reaper too. */
const IDLE_TTL_MS = 120_000;

/*
 * KEYS[1] is a hash:
 *   owner, fence, expiresAt   the lease, or the offer to the head of the queue
 *   holder                    JSON; absent while the owner has only been offered the lock
 *   taken                     the tickets whose jobs the holder has, separated by spaces
 *   server                    the run of Redis that last looked at the jobs
 *   lastUrgent                the urgent ticket that joined last
 *   <ticket>                  "<keepUntil> <group><server> <payload>" for each waiting or taken ticket
 * KEYS[2] is the queue, a list of tickets. A ticket is "<client>:<number>".
 */
const SHARED = `${LUA_PRELUDE}
local lock, queue = KEYS[1], KEYS[2]
local owner, fence, expiresAt, holder =
  unpack(redis.call('HMGET', lock, 'owner', 'fence', 'expiresAt', 'holder'))
fence, expiresAt = tonumber(fence) or 0, tonumber(expiresAt) or 0

local function clientOf(ticket) return string.match(ticket, '^[^:]+') end
local function resultKey(ticket) return lock .. ':result:' .. ticket end

local function notify(ticket, news)
  redis.call('PUBLISH', '${WAKE_CHANNEL_PREFIX}' .. clientOf(ticket), ticket .. ' ' .. news)
end

local function keepKeys()
  local ttl = math.max(expiresAt - now, 0) + ${IDLE_TTL_MS}
  redis.call('PEXPIRE', lock, ttl)
  redis.call('PEXPIRE', queue, ttl)
end

local function isAbandoned(entry)
  return not entry or tonumber(string.match(entry, '^%d+')) <= now
end

local function takenTickets()
  local tickets = {}
  for ticket in string.gmatch(redis.call('HGET', lock, 'taken') or '', '%S+') do
    tickets[#tickets + 1] = ticket
  end
  return tickets
end

-- Removes from the queue, and returns, the tickets that isChosen picks.
local function dequeue(isChosen)
  local tickets = redis.call('LRANGE', queue, 0, -1)
  local entries = inChunks('HMGET', lock, tickets)
  local chosen, rest = {}, {}
  for index, ticket in ipairs(tickets) do
    table.insert(isChosen(ticket, entries[index]) and chosen or rest, ticket)
  end
  if #chosen > 0 then
    redis.call('DEL', queue)
    inChunks('RPUSH', queue, rest)
  end
  return chosen
end

local function vacate()
  inChunks('HDEL', lock, takenTickets())
  redis.call('HDEL', lock, owner, 'owner', 'holder', 'taken')
  owner, holder, expiresAt = false, false, 0
end

local function reserveFor(ticket)
  owner, fence, expiresAt = ticket, math.max(fence + 1, nowMicros), now + ${CLAIM_WINDOW_MS}
  redis.call('HSET', lock, 'owner', owner, 'fence', fence, 'expiresAt', expiresAt)
end

local function offerToHead(caller)
  -- A full Redis refuses only a script's first write, and would let a pop pass.
  while not owner and redis.call('EXISTS', queue) == 1 do
    local head = redis.call('LPOP', queue)
    if isAbandoned(redis.call('HGET', lock, head)) then
      redis.call('HDEL', lock, head)
    else
      reserveFor(head)
      if head ~= caller then notify(head, string.format('offered %.0f %.0f', fence, expiresAt)) end
    end
  end
end

-- A process that missed one offer would miss the next, so all of its tickets go at once.
local function skipOwnersClient()
  local client = clientOf(owner)
  local skipped = dequeue(function(ticket) return clientOf(ticket) == client end)
  table.insert(skipped, owner)
  inChunks('HDEL', lock, skipped)
  for _, ticket in ipairs(skipped) do redis.call('SET', resultKey(ticket), '', 'PX', ${RESULT_TTL_MS}) end
end

local function passOnIfExpired(caller)
  local isLateClaim = owner == caller and not holder
  if owner and expiresAt <= now and not isLateClaim then
    if not holder then skipOwnersClient() end
    vacate()
  end
  if not owner then offerToHead(caller) end
end
`;

export type EnterReply =
  | ['granted', fence: number, ...ticketsAndPayloads: string[]]
  | ['waiting', checkInMs: number, serverNowMs: number]
  | ['served', result: string]
  | ['refused' | 'skipped' | 'missing'];

/** Joins or checks. Only a join has the last four arguments. */
export const enter = new Script<EnterReply>(`${SHARED}
local ticket, leaseMs, group, newHolder, keepMs, maxQueue, isUrgent, payload = unpack(ARGV)

-- Returns the queue's new length.
local function enqueue()
  if isUrgent ~= '1' then return redis.call('RPUSH', queue, ticket) end
  local length = redis.call('LINSERT', queue, 'AFTER', redis.call('HGET', lock, 'lastUrgent') or '', ticket)
  redis.call('HSET', lock, 'lastUrgent', ticket)
  return length > 0 and length or redis.call('LPUSH', queue, ticket)
end

-- A job is filed under its group and its server. A replica or a backup may have jobs whose callers have long
-- had another answer, so after a failover or a restart nobody takes those but the callers themselves.
local function learnServer()
  local info = redis.pcall('INFO', 'server')
  local server = type(info) == 'string' and string.match(info, 'run_id:(%x%x%x%x%x%x%x%x)') or ''
  redis.call('HSET', lock, 'server', server)
  return server
end

local function takeJobs()
  if redis.call('EXISTS', queue) == 0 then return {} end
  local bytes, wanted = 0, group .. learnServer()
  local taken = dequeue(function(_, entry)
    if bytes >= ${GROUP_BYTES} or isAbandoned(entry) or string.match(entry, '^%d+ (%S+)') ~= wanted then
      return false
    end
    bytes = bytes + #entry
    return true
  end)
  if #taken > 0 then redis.call('HSET', lock, 'taken', table.concat(taken, ' ')) end
  return taken
end

passOnIfExpired(ticket)

if owner ~= ticket and redis.call('HEXISTS', lock, ticket) == 0 then
  local result = redis.call('GET', resultKey(ticket))
  if result == '' then return {'skipped'} end
  if result then return {'served', result} end
  if not keepMs then return {'missing'} end
  if not owner then
    reserveFor(ticket)
  elseif redis.call('LLEN', queue) >= tonumber(maxQueue) then
    return {'refused'}
  else
    local server = group == '${NO_GROUP}' and '' or redis.call('HGET', lock, 'server') or learnServer()
    redis.call('HSET', lock, ticket, string.format('%.0f %s%s ', now + keepMs, group, server) .. payload)
    if enqueue() > 1 then return {'waiting', expiresAt - now, now} end
  end
end

if owner ~= ticket then
  keepKeys()
  return {'waiting', expiresAt - now, now}
end

-- With a holder already recorded this is a repeated call, which gets the same jobs.
local taken = (holder or group == '${NO_GROUP}') and takenTickets() or takeJobs()
expiresAt = now + leaseMs
redis.call('HSET', lock, 'holder', newHolder, 'expiresAt', expiresAt)
keepKeys()
local reply = {'granted', fence}
for index, entry in ipairs(inChunks('HMGET', lock, taken)) do
  reply[#reply + 1] = taken[index]
  reply[#reply + 1] = string.sub(entry, string.match(entry, '^%d+ %S+ ()'))
end
return reply
`);

export const renew = new Script<0 | 1>(`${SHARED}
local ticket, leaseMs = unpack(ARGV)
if owner ~= ticket or expiresAt <= now then return 0 end
expiresAt = now + leaseMs
redis.call('HSET', lock, 'expiresAt', expiresAt)
keepKeys()
return 1
`);

export type LeaveReply = ['served', result: string] | ['released' | 'withdrawn' | 'taken' | 'missing'];

/** After the ticket come pairs of a taken ticket and its result. */
export const leave = new Script<LeaveReply>(`${SHARED}
local ticket = ARGV[1]

if owner == ticket then
  local state = not holder and 'withdrawn' or expiresAt > now and 'released' or 'missing'
  for index = 2, #ARGV, 2 do
    redis.call('SET', resultKey(ARGV[index]), ARGV[index + 1], 'PX', ${RESULT_TTL_MS})
    notify(ARGV[index], 'served ' .. ARGV[index + 1])
  end
  vacate()
  offerToHead()
  keepKeys()
  return {state}
end

if redis.call('LREM', queue, 1, ticket) == 1 then
  redis.call('HDEL', lock, ticket)
  return {'withdrawn'}
end
if redis.call('HEXISTS', lock, ticket) == 1 then return {'taken'} end
local result = redis.call('GET', resultKey(ticket))
if result == '' then return {'withdrawn'} end
return result and {'served', result} or {'missing'}
`);

export const inspect = new Script<
  [holder: string, fence: number, expiresAtMs: number, queueLength: number]
>(`${SHARED}
local queueLength = owner and not holder and 1 or 0
for _, entry in ipairs(inChunks('HMGET', lock, redis.call('LRANGE', queue, 0, -1))) do
  if not isAbandoned(entry) then queueLength = queueLength + 1 end
end
return {expiresAt > now and holder or '', fence, expiresAt, queueLength}
`);

export const reap = new Script<[locks: number, waiters: number]>(`${SHARED}
local abandoned = dequeue(function(_, entry) return isAbandoned(entry) end)
inChunks('HDEL', lock, abandoned)
local expired = holder and expiresAt <= now
passOnIfExpired()
if expired or #abandoned > 0 then keepKeys() end
return {expired and 1 or 0, #abandoned}
`);
