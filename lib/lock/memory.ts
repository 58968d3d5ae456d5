import { nowMs } from '../clock.ts';
import {
  type Departure,
  describeHolder,
  GROUP_BYTES,
  type LockBackend,
  type Parcel,
  type Standing,
  type Ticket,
  type TicketRequest,
} from './backend.ts';

interface Entry extends TicketRequest {
  id: string;
  keepUntilMs: number;
  result?: string;
  notify?: (news: undefined) => void;
}

interface Lock {
  lease?: { owner: Entry; fence: number; expiresAtMs: number; taken: Entry[] };
  queue: Set<Entry>;
}

/** Locks for unit tests. They exclude only callers in this process that share the returned backend. */
export function memoryLocks(): LockBackend {
  const locks = new Map<string, Lock>();
  let lastFence = 0;
  let lastTicket = 0;

  const liveLease = (lock?: Lock): Lock['lease'] =>
    lock?.lease && lock.lease.expiresAtMs > nowMs() ? lock.lease : undefined;
  const waiters = (lock: Lock): Entry[] => [...lock.queue].filter((entry) => entry.keepUntilMs > nowMs());

  function vacate(lock: Lock): void {
    for (const entry of lock.lease?.taken ?? []) entry.notify?.(undefined);
    lock.lease = undefined;
  }

  function passOn(key: string, lock: Lock): void {
    if (lock.lease) return;
    waiters(lock)[0]?.notify?.(undefined);
    if (lock.queue.size === 0) locks.delete(key);
  }

  function grant(lock: Lock, owner: Entry, leaseMs: number): Standing {
    lock.queue.delete(owner);
    const taken: Entry[] = [];
    let bytes = 0;
    for (const entry of waiters(lock)) {
      if (!entry.job || entry.job.group !== owner.job?.group || bytes >= GROUP_BYTES) continue;
      bytes += Buffer.byteLength(entry.job.payload);
      lock.queue.delete(entry);
      taken.push(entry);
    }
    lastFence = Math.max(lastFence + 1, Date.now() * 1000);
    lock.lease = { owner, fence: lastFence, expiresAtMs: nowMs() + leaseMs, taken };
    return { state: 'granted', fence: lastFence, jobs: taken.map(({ id, job }) => [id, job?.payload ?? '']) };
  }

  function enter(entry: Entry, leaseMs: number, isJoining: boolean): Standing {
    if (entry.result !== undefined) return { state: 'served', result: entry.result };
    const lock = locks.get(entry.key) ?? { queue: new Set() };
    if (!liveLease(lock)) vacate(lock);
    const isKnown = lock.queue.has(entry) || lock.lease?.taken.includes(entry);
    if (!isKnown && !isJoining) return { state: 'missing' };
    locks.set(entry.key, lock);
    if (!lock.lease && (waiters(lock)[0] ?? entry) === entry) return grant(lock, entry, leaseMs);
    if (!isKnown && lock.queue.size >= entry.maxQueue) return { state: 'refused' };
    if (!isKnown) lock.queue.add(entry);
    if (!isKnown && entry.isUrgent) {
      lock.queue = new Set([...lock.queue].sort((a, b) => Number(!a.isUrgent) - Number(!b.isUrgent)));
    }
    passOn(entry.key, lock);
    return { state: 'waiting', checkInMs: Math.ceil((lock.lease?.expiresAtMs ?? nowMs() + 10) - nowMs()) };
  }

  function leave(entry: Entry, results: Map<string, string>): Departure {
    if (entry.result !== undefined) return { state: 'served', result: entry.result };
    const lock = locks.get(entry.key);
    if (!lock) return { state: 'missing' };
    if (lock.lease?.taken.includes(entry)) return { state: 'taken' };
    let state: 'withdrawn' | 'missing' | 'released' = lock.queue.delete(entry) ? 'withdrawn' : 'missing';
    if (lock.lease?.owner === entry) {
      if (liveLease(lock)) state = 'released';
      for (const taken of lock.lease.taken) taken.result = results.get(taken.id);
      vacate(lock);
    }
    passOn(entry.key, lock);
    return { state };
  }

  function ticket(request: TicketRequest): Ticket {
    const entry: Entry = { ...request, id: String(++lastTicket), keepUntilMs: nowMs() + request.keepMs };
    let woken: Promise<undefined>;
    const ask = async (leaseMs: number, isJoining: boolean): Promise<Standing> => {
      woken = new Promise((resolve) => {
        entry.notify = resolve;
      });
      return enter(entry, leaseMs, isJoining);
    };
    return {
      connect: () => undefined,
      join: (leaseMs) => ask(leaseMs, true),
      check: (leaseMs) => ask(leaseMs, false),
      wake: () => woken,
      async renew(leaseMs) {
        const lease = liveLease(locks.get(entry.key));
        if (lease?.owner !== entry) return false;
        lease.expiresAtMs = nowMs() + leaseMs;
        return true;
      },
      leave: async (results: Parcel[]) => leave(entry, new Map(results)),
      close() {},
      reconnected: () => false,
    };
  }

  return {
    ticket,
    async list(keys) {
      const statuses = [...locks]
        .filter(([key]) => keys?.includes(key) ?? true)
        .map(([key, lock]) => {
          const lease = liveLease(lock);
          const holder = lease ? describeHolder(lease.owner.holder, lease.fence, lease.expiresAtMs) : null;
          return { key, holder, queueLength: waiters(lock).length };
        });
      return statuses.filter(({ holder, queueLength }) => holder || queueLength > 0);
    },
    async reap() {
      const reaped = { locks: 0, waiters: 0 };
      for (const [key, lock] of locks) {
        if (lock.lease && !liveLease(lock)) {
          reaped.locks++;
          vacate(lock);
        }
        const queue = new Set(waiters(lock));
        reaped.waiters += lock.queue.size - queue.size;
        lock.queue = queue;
        passOn(key, lock);
      }
      return reaped;
    },
    close() {},
  };
}
