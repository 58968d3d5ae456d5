import { hashTag } from '../../db/redis.ts';

/*
 * What Redis keeps for one lock. A request's id is "<client>:<number>".
 *
 * holders      sorted set: ids, by the end of their leases
 * queue        sorted set: ids, by their places
 * data         hash:
 *   <id>         its record: "<abandonAt> <server> <group> <permits> <takesOffer> <holder>\n<payload>"
 *                the group is '-' without a job
 *   fence:<id>   a holder's fence
 *   offer:<id>   the end of the short lease that it was offered
 *   taken:<id>   the ids whose jobs a holder has
 *   fence        the last fence
 *   limit        see limitWith()
 *   note         "<group> <note>", for the next holder
 *   server       see learnServer()
 * results      hash: id to result, or to '' for a waiter that was skipped
 * oldResults   the same, from before
 */
export function keysOf(key: string): [holders: string, ...others: string[]] {
  const holders = KEY_PREFIX + hashTag(key);
  return [holders, `${holders}:queued`, `${holders}:data`, `${holders}:results`, `${holders}:old-results`];
}

export const KEY_PREFIX = 'stocklock:lock:';
/** Followed by the name of a client. */
export const CHANNEL_PREFIX = 'stocklock:wake:';
/** A lock's keys outlive an offer by at least this, and go away without a reaper too. */
export const IDLE_TTL_MS = 60_000;
