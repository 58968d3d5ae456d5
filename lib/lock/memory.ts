import { nowMs } from '../clock.ts';
import type { LockBackend, LockRequest, Release, RequestOptions, Status } from './backend.ts';
import { GROUP_BYTES } from './backend.ts';
import { listed, type StoredLease } from './replies.ts';

/** A request, first as a waiter and then as a holder. */
interface Entry extends RequestOptions {
  id: string;
  /** The end of its wait, and then of its lease. */
  endsAtMs: number;
  fence: number;
  /** The waiters whose jobs it has. */
  taken: Entry[];
  result?: string;
  wake?(): void;
}

const isLive = (entry: Entry): boolean => entry.endsAtMs > nowMs();

let lastNumber = 0;
/** For ids and fences. */
function nextNumber(): number {
  lastNumber = Math.max(lastNumber + 1, Date.now() * 1000);
  return lastNumber;
}

class Lock {
  holders: Entry[] = [];
  queue: Entry[] = [];
  #note?: { group?: string; text?: string };

  /** Drops what has ended, and wakes whoever that concerns. */
  tidy(): void {
    const ended = this.holders.filter((holder) => !isLive(holder));
    this.holders = this.holders.filter((holder) => !ended.includes(holder));
    this.queue = this.queue.filter(isLive);
    for (const waiter of ended.flatMap(({ taken }) => taken)) waiter.wake?.();
    const [first] = this.queue;
    if (first && this.#hasRoomFor(first)) first.wake?.();
  }

  join(entry: Entry, leaseMs: number): Status {
    this.tidy();
    const place = entry.isUrgent ? this.queue.filter(({ isUrgent }) => isUrgent).length : this.queue.length;
    if (place === 0 && this.#hasRoomFor(entry)) return this.#grant(entry, leaseMs);
    if (this.queue.length >= entry.maxQueue) return { state: 'refused' };
    this.queue.splice(place, 0, entry);
    return this.#statusOf(entry);
  }

  check(entry: Entry, leaseMs: number): Status {
    this.tidy();
    const isItsTurn = this.queue[0] === entry && this.#hasRoomFor(entry);
    return isItsTurn ? this.#grant(entry, leaseMs) : this.#statusOf(entry);
  }

  renew(entry: Entry, leaseMs: number, fromId: string): boolean {
    const from = this.holders.find((holder) => holder.id === fromId && isLive(holder));
    if (!from) return false;
    entry.fence = from.fence;
    entry.endsAtMs = nowMs() + leaseMs;
    this.holders[this.holders.indexOf(from)] = entry;
    return true;
  }

  leave(entry: Entry, { results = [], note, keepLeaseMs = 0 }: Release): Status {
    const wasLive = isLive(entry);
    entry.endsAtMs = wasLive && keepLeaseMs > 0 ? nowMs() + keepLeaseMs : 0;
    if (this.queue.includes(entry)) return { state: 'withdrawn' };
    if (!this.holders.includes(entry)) return this.#statusOf(entry);
    const resultsById = new Map(results);
    for (const waiter of entry.taken) {
      waiter.result = resultsById.get(waiter.id);
      waiter.wake?.();
    }
    entry.taken = [];
    this.queue[0]?.wake?.();
    this.#note = { group: entry.job?.group, text: note };
    return { state: wasLive ? 'released' : 'missing' };
  }

  #hasRoomFor(entry: Entry): boolean {
    return [entry, ...this.holders].every(({ permits }) => this.holders.length < permits);
  }

  #statusOf(entry: Entry): Status {
    if (entry.result !== undefined) return { state: 'served', result: entry.result };
    const isKnown = this.queue.includes(entry) || this.holders.some(({ taken }) => taken.includes(entry));
    const checkInMs = Math.ceil(Math.min(...this.holders.map(({ endsAtMs }) => endsAtMs)) - nowMs());
    return isKnown ? { state: 'waiting', checkInMs } : { state: 'missing' };
  }

  #grant(entry: Entry, leaseMs: number): Status {
    const group = entry.job?.group;
    const jobs: [id: string, payload: string][] = [];
    const remaining: Entry[] = [];
    let bytes = 0;
    for (const waiter of this.queue) {
      if (waiter === entry) continue;
      if (waiter.job && waiter.job.group === group && bytes < GROUP_BYTES) {
        entry.taken.push(waiter);
        jobs.push([waiter.id, waiter.job.payload]);
        bytes += Buffer.byteLength(waiter.job.payload);
      } else {
        remaining.push(waiter);
      }
    }
    this.queue = remaining;
    entry.fence = nextNumber();
    entry.endsAtMs = nowMs() + leaseMs;
    this.holders.push(entry);
    const note = this.#note?.group === group ? this.#note?.text : undefined;
    this.#note = undefined;
    return { state: 'granted', fence: entry.fence, note, jobs };
  }
}

/** Locks for unit tests. They exclude only callers in this process that share the returned backend. */
export function memoryLocks(): LockBackend {
  const locks = new Map<string, Lock>();

  async function change<Result>(key: string, action: (lock: Lock) => Result): Promise<Result> {
    const lock = locks.get(key) ?? new Lock();
    const result = action(lock);
    lock.tidy();
    if (lock.holders.length + lock.queue.length > 0) locks.set(key, lock);
    else locks.delete(key);
    return result;
  }

  function request(options: RequestOptions): LockRequest {
    const { key, abandonAfterMs } = options;
    const id = String(nextNumber());
    const entry: Entry = { ...options, id, endsAtMs: nowMs() + abandonAfterMs, fence: 0, taken: [] };
    let woken: Promise<undefined> | undefined;
    return {
      id,
      connect: () => undefined,
      enter(leaseMs) {
        const hasJoined = woken !== undefined;
        woken = new Promise((resolve) => (entry.wake = () => resolve(undefined)));
        return change(key, (lock) => (hasJoined ? lock.check(entry, leaseMs) : lock.join(entry, leaseMs)));
      },
      wait: async () => woken,
      renew: (leaseMs, fromId = id) => change(key, (lock) => lock.renew(entry, leaseMs, fromId)),
      leave: (release = {}) => change(key, (lock) => lock.leave(entry, release)),
      close() {},
      wasInterrupted: () => false,
    };
  }

  return {
    request,
    forceRelease: (key) => change(key, (lock) => lock.holders.splice(0).some(isLive)),
    list: async (keys = [...locks.keys()]) =>
      keys.flatMap((key) => {
        const { holders = [], queue = [] } = locks.get(key) ?? {};
        const leases = holders.filter(isLive).map((it): StoredLease => [it.holder, it.fence, it.endsAtMs]);
        return listed(key, leases, queue.filter(isLive).length);
      }),
    async reap() {
      const ended = (part: 'holders' | 'queue'): number =>
        [...locks.values()].flatMap((lock) => lock[part]).filter((entry) => !isLive(entry)).length;
      const reaped = { locks: ended('holders'), waiters: ended('queue') };
      for (const key of locks.keys()) void change(key, () => {});
      return reaped;
    },
    close() {},
  };
}
