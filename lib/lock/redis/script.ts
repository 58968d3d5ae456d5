import { LUA_PRELUDE, Script } from '../../db/redis.ts';
import { CLAIM_WINDOW_MS } from '../backend.ts';
import { FUNCTIONS } from './functions.ts';
import { IDLE_TTL_MS } from './keys.ts';

const URGENT_HEAD_START_MICROS = 2 ** 52;

/** Release 0.1.0 kept a hash at `holders`. Its lease is honoured, and its scripts fail on the sorted set. */
const ADOPT_OLD_LEASE = `
  if redis.call('TYPE', holders).ok == 'hash' then
    local owner, endsAt = unpack(redis.call('HMGET', holders, 'owner', 'expiresAt'))
    redis.call('DEL', holders)
    redis.call('HDEL', data, 'limit')
    if owner then setLease(owner, tonumber(endsAt)) end
  end`;

const ADMIT_AND_RETURN_IF_GRANTED = `
  removeExpired(id)
  admit(id)
  if leaseEnd(id) then
    setLease(id, now + leaseMs)
    local record, fence = unpack(redis.call('HMGET', data, id, 'fence:' .. id))
    return granted(id, fence or 0, parse(record).group)
  end
  keepKeys()`;

const join = `
  local id, leaseMs, maxQueue, isUrgent, abandonAfterMs, recordTail = unpack(ARGV, 2)
  local hasJob, server = string.sub(recordTail, 1, 1) ~= '-', '-'
  if hasJob then server = redis.call('HGET', data, 'server') or learnServer() end
  local record = whole(now + abandonAfterMs) .. ' ' .. server .. ' ' .. recordTail
  -- A join that is sent again finds its result or its record.
  local isNew = not (hasJob and resultOf(id)) and redis.call('HSETNX', data, id, record) == 1
  if isNew then
    redis.call('ZADD', queue, whole(isUrgent == '1' and nowMicros - ${URGENT_HEAD_START_MICROS} or nowMicros), id)
    -- Behind others it cannot have a turn.
    local length = redis.call('ZCARD', queue)
    if length > 1 and length <= tonumber(maxQueue) and isUrgent == '0' then return waiting() end
  end
  ${ADMIT_AND_RETURN_IF_GRANTED}
  if isNew and redis.call('ZCARD', queue) > tonumber(maxQueue) and redis.call('ZREM', queue, id) == 1 then
    redis.call('HDEL', data, id)
    return 'refused'
  end
  return statusWithoutLease(id)`;

const check = `
  local id, leaseMs = unpack(ARGV, 2)
  ${ADMIT_AND_RETURN_IF_GRANTED}
  return statusWithoutLease(id)`;

/** It also takes over the lease of `fromId`. An offer that has lapsed can be claimed until somebody removes it. */
const renew = `
  local id, leaseMs, fromId, recordTail = unpack(ARGV, 2)
  local owner = leaseEnd(fromId) and fromId or id
  local endsAt = leaseEnd(owner)
  if not endsAt or (endsAt <= now and not isOpenOffer(owner, endsAt)) then return 'lost' end
  if owner ~= id then
    local fence = redis.call('HGET', data, 'fence:' .. owner) or 0
    redis.call('HSET', data, id, '0 - ' .. recordTail, 'fence:' .. id, fence)
    removeLease(owner)
  end
  setLease(id, now + leaseMs)
  return 'renewed'`;

/** From ARGV[5] on come pairs of an id and its result. */
const leave = `
  local id, keepLeaseMs, note, hasResults = ARGV[2], tonumber(ARGV[3]), ARGV[4], #ARGV > 4
  local endsAt = leaseEnd(id)
  if not endsAt and redis.call('ZREM', queue, id) == 0 then return statusWithoutLease(id) end
  local wasHolding = endsAt and not isOpenOffer(id, endsAt)
  -- An offer that came with jobs must be taken up.
  if not wasHolding and not hasResults and #takenBy(id) > 0 then return waiting() end

  if hasResults then saveResults(ARGV, 5) end
  if not endsAt then
    redis.call('HDEL', data, id)
  elseif keepLeaseMs > 0 and endsAt > now then
    inChunks('HDEL', data, takenBy(id))
    setLease(id, now + keepLeaseMs)
    for _, first in ipairs(redis.call('ZRANGE', queue, 0, 0)) do notify(first, '') end
  else
    removeLease(id)
  end
  if note ~= '' then redis.call('HSET', data, 'note', note) end
  admit()
  for index = 5, #ARGV, 2 do notify(ARGV[index], '\\nserved\\n' .. ARGV[index + 1]) end
  if redis.call('PTTL', holders) < ${IDLE_TTL_MS + CLAIM_WINDOW_MS} then keepKeys() end
  if not wasHolding then return 'withdrawn' end
  return endsAt > now and 'released' or 'missing'`;

const forceRelease = `
  local hadLease = leaseEndByRank(-1) > now
  for _, id in ipairs(redis.call('ZRANGE', holders, 0, -1)) do removeLease(id) end
  admit()
  keepKeys()
  return tostring(hadLease)`;

/** Returns how many leases and waiters it removed. */
const reap = `
  local abandoned = dequeue(function(_, record) return parse(record).isAbandoned end)
  inChunks('HDEL', data, abandoned)
  local expired = removeExpired()
  admit()
  if expired + #abandoned > 0 then keepKeys() end
  return expired .. '\\n' .. #abandoned`;

/** Returns the queue's length and a `StoredLease` for each holder. An offer counts, since its work may have begun. */
const inspect = `
  local queueLength, leases = 0, {}
  for _, record in ipairs(inChunks('HMGET', data, redis.call('ZRANGE', queue, 0, -1))) do
    if not parse(record).isAbandoned then queueLength = queueLength + 1 end
  end
  for _, id in ipairs(redis.call('ZRANGE', holders, 0, -1)) do
    local endsAt, record, fence = leaseEnd(id), unpack(redis.call('HMGET', data, id, 'fence:' .. id))
    if endsAt > now then
      table.insert(leases, string.format('\\n[%s,%s,%d]', parse(record).holder, fence or 0, endsAt))
    end
  end
  return queueLength .. table.concat(leases)`;

const calls = { join, check, renew, leave, forceRelease, reap, inspect };
export type CallName = keyof typeof calls;
const branches = Object.entries(calls).map(([name, lua]) => `if name == '${name}' then ${lua} end`);

type Reply = string | [reply: string, undelivered: [channel: string, message: string][]];

/** One script for every call, so that a server which has forgotten it cannot run two calls out of order. */
export const script = new Script<Reply>(`${LUA_PRELUDE}
local undelivered = {}
local function run(name)
  ${FUNCTIONS}
  ${ADOPT_OLD_LEASE}
  ${branches.join('\n')}
end
local reply = run(ARGV[1])
return #undelivered > 0 and {reply, undelivered} or reply`);
