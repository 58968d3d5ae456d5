import { nowMs } from '../clock.ts';
import { GROUP_BYTES, type LockBackend, type Release, type RequestOptions, type Status } from './backend.ts';
import { listed, type StoredLease } from './replies.ts';

interface Entry extends RequestOptions {
  id: string;
  /** The end of its wait, and then of its lease. */
  endsAtMs: number;
  fence: number;
  /** The waiters whose jobs it has. */
  taken: Entry[];
  result?: string;
  wake?(news?: undefined): void;
}

const isLive = (entry: Entry): boolean => entry.endsAtMs > nowMs();

let lastNumber = 0;
function nextNumber(): number {
  lastNumber = Math.max(lastNumber + 1, Date.now() * 1000);
  return lastNumber;
}

class Lock {
  holders: Entry[] = [];
  queue: Entry[] = [];
  note?: { group?: string; text?: string };

  /** Drops what has ended, and wakes whoever that concerns. */
  tidy(): void {
    const ended = this.holders.filter((holder) => !isLive(holder));
    this.holders = this.holders.filter((holder) => !ended.includes(holder));
    this.queue = this.queue.filter(isLive);
    for (const waiter of ended.flatMap(({ taken }) => taken)) waiter.wake?.();
    if (this.#hasRoomForFirst()) this.queue[0]?.wake?.();
  }

  enter(entry: Entry, leaseMs: number, isJoining: boolean): Status {
    this.tidy();
    const wasFull = isJoining && this.queue.length >= entry.maxQueue;
    const place = this.queue.findLastIndex(({ isUrgent }) => isUrgent || !entry.isUrgent) + 1;
    if (isJoining) this.queue.splice(place, 0, entry);
    if (this.queue[0] === entry && this.#hasRoomForFirst()) return this.#grant(entry, leaseMs);
    if (wasFull) this.queue.splice(place, 1);
    return wasFull ? { state: 'refused' } : this.#statusOf(entry);
  }

  leave(entry: Entry, { results = [], note, keepMs = 0 }: Release): Status {
    const [wasLive, wasQueued, resultsById] = [isLive(entry), this.queue.includes(entry), new Map(results)];
    entry.endsAtMs = wasLive && keepMs > 0 ? nowMs() + keepMs : 0;
    if (!this.holders.includes(entry)) return wasQueued ? { state: 'withdrawn' } : this.#statusOf(entry);
    for (const waiter of entry.taken) waiter.result = resultsById.get(waiter.id);
    for (const waiter of [...entry.taken.splice(0), this.queue[0]]) waiter?.wake?.();
    this.note = { group: entry.job?.group, text: note };
    return { state: wasLive ? 'released' : 'missing' };
  }

  #hasRoomForFirst(): boolean {
    return [...this.queue.slice(0, 1), ...this.holders].every(({ permits }) => this.holders.length < permits);
  }

  #statusOf(entry: Entry): Status {
    if (entry.result !== undefined) return { state: 'served', result: entry.result };
    const isKnown = this.queue.includes(entry) || this.holders.some(({ taken }) => taken.includes(entry));
    const checkInMs = Math.ceil(Math.min(...this.holders.map(({ endsAtMs }) => endsAtMs)) - nowMs());
    return isKnown ? { state: 'waiting', checkInMs } : { state: 'missing' };
  }

  #grant(entry: Entry, leaseMs: number): Status {
    const group = entry.job?.group;
    let bytes = 0;
    for (const waiter of this.queue.splice(0).slice(1)) {
      const job = bytes < GROUP_BYTES && waiter.job?.group === group ? waiter.job : undefined;
      (job ? entry.taken : this.queue).push(waiter);
      if (job) bytes += Buffer.byteLength(job.payload);
    }
    this.holders.push(Object.assign(entry, { fence: nextNumber(), endsAtMs: nowMs() + leaseMs }));
    const note = this.note?.group === group ? this.note?.text : undefined;
    this.note = undefined;
    const jobs = entry.taken.map(({ id, job }) => [id, job?.payload] as [string, string]);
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

  return {
    request(options) {
      const { key, keepMs } = options;
      const entry: Entry = {
        ...options,
        id: `${nextNumber()}`,
        endsAtMs: nowMs() + keepMs,
        fence: 0,
        taken: [],
      };
      let woken: Promise<undefined> | undefined;
      return {
        id: entry.id,
        connect: () => undefined,
        enter(leaseMs) {
          const isJoining = !woken;
          woken = new Promise((wake) => Object.assign(entry, { wake }));
          return change(key, (lock) => lock.enter(entry, leaseMs, isJoining));
        },
        wait: async () => woken,
        async renew(leaseMs, fromId = entry.id) {
          const { holders = [] } = locks.get(key) ?? {};
          const from = holders.find((holder) => holder.id === fromId && isLive(holder));
          if (!from) return false;
          holders[holders.indexOf(from)] = Object.assign(entry, {
            fence: from.fence,
            endsAtMs: nowMs() + leaseMs,
          });
          return true;
        },
        leave: (release = {}) => change(key, (lock) => lock.leave(entry, release)),
        close() {},
        wasInterrupted: () => false,
      };
    },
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
