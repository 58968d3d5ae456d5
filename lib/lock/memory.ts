import { nowMs } from '../clock.ts';
import {
  GROUP_BYTES,
  type LockBackend,
  type LockRequest,
  type Release,
  type RequestOptions,
  type Status,
} from './backend.ts';
import { describeHolder, listed } from './replies.ts';

interface Entry extends RequestOptions {
  id: string;
  /** The end of its wait, and then of its lease. */
  expiresAtMs: number;
  fence: number;
  /** The waiters whose jobs it has. */
  taken: Entry[];
  result?: string;
  wake?(news: undefined): void;
}

const isLive = (entry: Entry): boolean => entry.expiresAtMs > nowMs();

class Lock {
  holders: Entry[] = [];
  queue: Entry[] = [];
  note?: { group?: string; text?: string };

  /** Drops what has expired, and wakes whoever that concerns. Returns how many leases and waiters it dropped. */
  tidy(): [leases: number, waiters: number] {
    const [expired, queueLength] = [this.holders.filter((holder) => !isLive(holder)), this.queue.length];
    this.holders = this.holders.filter((holder) => !expired.includes(holder));
    this.queue = this.queue.filter(isLive);
    for (const entry of expired.flatMap(({ taken }) => taken)) entry.wake?.(undefined);
    if (this.queue[0] && this.#hasRoomFor(this.queue[0])) this.queue[0].wake?.(undefined);
    return [expired.length, queueLength - this.queue.length];
  }

  enter(entry: Entry, leaseMs: number, isJoining: boolean, fence: number): Status {
    this.tidy();
    const wasFull = isJoining && this.queue.length >= entry.maxQueue;
    const place = entry.isUrgent
      ? this.queue.findLastIndex(({ isUrgent }) => isUrgent) + 1
      : this.queue.length;
    if (isJoining) this.queue.splice(place, 0, entry);
    if (this.queue[0] === entry && this.#hasRoomFor(entry)) return this.#grant(entry, leaseMs, fence);
    if (wasFull) this.queue.splice(place, 1);
    return wasFull ? { state: 'refused' } : this.#statusOf(entry);
  }

  leave(entry: Entry, { results = [], note, keepMs = 0 }: Release): Status {
    if (this.queue.includes(entry)) {
      entry.expiresAtMs = 0;
      return { state: 'withdrawn' };
    }
    if (!this.holders.includes(entry)) return this.#statusOf(entry);
    const [wasLive, resultsById] = [isLive(entry), new Map(results)];
    for (const waiter of entry.taken.splice(0)) {
      waiter.result = resultsById.get(waiter.id);
      waiter.wake?.(undefined);
    }
    entry.expiresAtMs = wasLive && keepMs > 0 ? nowMs() + keepMs : 0;
    this.note = { group: entry.job?.group, text: note };
    this.queue[0]?.wake?.(undefined);
    return { state: wasLive ? 'released' : 'missing' };
  }

  #hasRoomFor(entry: Entry): boolean {
    return [entry, ...this.holders].every(({ permits }) => this.holders.length < permits);
  }

  #statusOf(entry: Entry): Status {
    if (entry.result !== undefined) return { state: 'served', result: entry.result };
    const isKnown = this.queue.includes(entry) || this.holders.some(({ taken }) => taken.includes(entry));
    const checkInMs = Math.ceil(Math.min(...this.holders.map(({ expiresAtMs }) => expiresAtMs)) - nowMs());
    return isKnown ? { state: 'waiting', checkInMs } : { state: 'missing' };
  }

  #grant(entry: Entry, leaseMs: number, fence: number): Status {
    const [waiters, group] = [this.queue.splice(0).slice(1), entry.job?.group];
    let bytes = 0;
    for (const waiter of waiters) {
      const isTaken = group && waiter.job?.group === group && bytes < GROUP_BYTES;
      (isTaken ? entry.taken : this.queue).push(waiter);
      if (isTaken) bytes += Buffer.byteLength(waiter.job?.payload ?? '');
    }
    this.holders.push(Object.assign(entry, { fence, expiresAtMs: nowMs() + leaseMs }));
    const note = this.note?.group === group ? this.note?.text : undefined;
    this.note = undefined;
    return {
      state: 'granted',
      fence,
      note,
      jobs: entry.taken.map(({ id, job }) => [id, job?.payload ?? '']),
    };
  }
}

/** Locks for unit tests. They exclude only callers in this process that share the returned backend. */
export function memoryLocks(): LockBackend {
  const locks = new Map<string, Lock>();
  let lastNumber = 0;
  const nextNumber = (): number => {
    lastNumber = Math.max(lastNumber + 1, Date.now() * 1000);
    return lastNumber;
  };

  function change<Result>(key: string, action: (lock: Lock) => Result): Result {
    const lock = locks.get(key) ?? new Lock();
    const result = action(lock);
    lock.tidy();
    if (lock.holders.length + lock.queue.length > 0) locks.set(key, lock);
    else locks.delete(key);
    return result;
  }

  function request(options: RequestOptions): LockRequest {
    const { key, keepMs } = options;
    const entry: Entry = {
      ...options,
      id: String(nextNumber()),
      expiresAtMs: nowMs() + keepMs,
      fence: 0,
      taken: [],
    };
    let woken: Promise<undefined> | undefined;
    return {
      id: entry.id,
      async enter(leaseMs) {
        const isJoining = !woken;
        woken = new Promise((wake) => Object.assign(entry, { wake }));
        return change(key, (lock) => lock.enter(entry, leaseMs, isJoining, nextNumber()));
      },
      wait: async () => woken,
      async renew(leaseMs, fromId = entry.id) {
        const { holders = [] } = locks.get(key) ?? {};
        const index = holders.findIndex((holder) => holder.id === fromId && isLive(holder));
        if (index < 0) return false;
        holders[index] = Object.assign(entry, {
          fence: holders[index]?.fence,
          expiresAtMs: nowMs() + leaseMs,
        });
        return true;
      },
      leave: async (release = {}) => change(key, (lock) => lock.leave(entry, release)),
      close() {},
      wasInterrupted: () => false,
    };
  }

  return {
    request,
    forceRelease: async (key) => change(key, (lock) => lock.holders.splice(0).some(isLive)),
    list: async (keys = [...locks.keys()]) =>
      keys.flatMap((key) => {
        const { holders = [], queue = [] } = locks.get(key) ?? {};
        const described = holders
          .filter(isLive)
          .map((each) => describeHolder(each.holder, each.fence, each.expiresAtMs));
        return listed(key, described, queue.filter(isLive).length);
      }),
    async reap() {
      const counts = [...locks.keys()].map((key) => change(key, (lock) => lock.tidy()));
      const sum = (index: 0 | 1): number => counts.reduce((total, count) => total + count[index], 0);
      return { locks: sum(0), waiters: sum(1) };
    },
    close() {},
  };
}
