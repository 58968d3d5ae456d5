// The contract for backends. A backend keeps each key's queue and leases on its own clock. When to renew,
// retry or give up is decided above it.

/** How long the first waiter has to claim a lease before it is skipped. */
export const CLAIM_WINDOW_MS = 300;
/** How long a result stays readable, in case its waiter missed the wake-up. */
export const RESULT_TTL_MS = 10_000;
/** A holder stops taking jobs once it has this many bytes of them. */
export const GROUP_BYTES = 256 * 1024;

export interface LockBackend {
  request(options: RequestOptions): LockRequest;
  /** Ends every lease on the key. Returns whether it had any. */
  forceRelease(key: string): Promise<boolean>;
  /** The locks that are held or waited for: all of them, or those among `keys`. */
  list(keys?: string[]): Promise<LockStatus[]>;
  /** Removes expired leases and abandoned waiters, at most about `limit` of each. */
  reap(limit?: number): Promise<Reaped>;
  /** Closes the backend's own connections. The client or pool that it was given stays open. */
  close(): void;
}

export interface RequestOptions {
  key: string;
  holder: Holder;
  /**
   * How many holders it allows, itself included: 1 for a mutex, and a huge number for a shared lock. The
   * first waiter gets a lease when there are fewer holders than it and every one of them allow.
   */
  permits: number;
  /** After waiting this long, it counts as abandoned. */
  abandonAfterMs: number;
  /** It is refused rather than queued behind this many waiters. */
  maxQueue: number;
  /** It joins behind other urgent waiters, and ahead of the rest. */
  isUrgent?: boolean;
  /** With a signal, its caller may give up at any moment, so `enter` should not block. */
  signal?: AbortSignal;
  job?: Job;
}

/** Work that a holder of the same `group`, a short hex string, may take. Payloads, results and notes are JSON. */
export interface Job {
  group: string;
  payload: string;
  idempotent: boolean;
}

/** One attempt at one key, from the queue to the release. The server may receive any of its calls twice. */
export interface LockRequest {
  readonly id: string;
  /** Comes first, and sends nothing about the key. It need not return a promise when it is connected. */
  connect(): Promise<void> | undefined;
  /** The first call joins the queue. Every call takes a lease if it is this request's turn. */
  enter(leaseMs: number): Promise<Status>;
  /** Resolves when there may be news. It may come early or never; without any, `enter` will tell. */
  wait(): Promise<Offer | Served | undefined>;
  /** False if the lease has ended. With `fromId`, it takes over that request's lease. */
  renew(leaseMs: number, fromId?: string): Promise<boolean>;
  /** Releases the lease, or withdraws from the queue. `waiting` means that it is too late to withdraw. */
  leave(release?: Release): Promise<Status>;
  /** Frees what the request has in this process. Only `leave` and `close` may follow. */
  close(): void;
  /** A connection broke since it joined, so a call may have been repeated or forgotten. */
  wasInterrupted(): boolean;
}

export interface Release {
  /** For the jobs that came with the grant. */
  results?: [id: string, result: string][];
  /** For the next holder, if that is of the same group. */
  note?: string;
  /** The lease is cut to this rather than ended. */
  keepLeaseMs?: number;
  /** A backend may call this once the release has left the process, which spares a group's holder the reply. */
  onSent?(): void;
}

export interface Granted {
  state: 'granted';
  fence: number;
  /** The waiting jobs of its group, in the queue's order. Its own goes first, unless it is among these. */
  jobs: [id: string, payload: string][];
  note?: string;
}

/** A backend may send a waiter a short lease with its wake-up, which saves the next holder a round trip. */
export interface Offer {
  state: 'offered';
  granted: Granted;
  /** When it lapses, in this process's milliseconds since 1970. */
  claimByMs: number;
  /** Makes it a full lease. False if it has gone to somebody else. */
  claim(leaseMs: number): Promise<boolean>;
}

export type Served = { state: 'served'; result: string };

export type Status =
  | Granted
  | Served
  /** It is queued, or a holder has its job. Without a wake-up, nothing changes for `checkInMs`. */
  | { state: 'waiting'; checkInMs: number }
  /** It never joined, because the queue is full. */
  | { state: 'refused' }
  /** It never joined, because the server is out of reach or takes no writes. */
  | { state: 'unavailable'; cause: unknown }
  /** It left the queue or was skipped, and no holder took its job. */
  | { state: 'withdrawn' }
  /** It left a lease that had not ended. */
  | { state: 'released' }
  /** The server does not know it. A holder that is gone may have taken its job. */
  | { state: 'missing' };

export interface Holder {
  host: string;
  pid: number;
  functionName?: string;
  requestId?: string;
  remark?: string;
}

export type ListedHolder = Holder & { fence: number; expiresAt: string };

export interface LockStatus {
  key: string;
  /** The first of `holders`, or null between two holders. */
  holder: ListedHolder | null;
  /** In the order of their fences. */
  holders: ListedHolder[];
  queueLength: number;
}

export interface Reaped {
  locks: number;
  waiters: number;
}
