/** How long the head of the queue has to claim a free lock before it is skipped. */
export const CLAIM_WINDOW_MS = 300;
/** How long a served waiter's result stays readable, in case its wake-up is lost. */
export const RESULT_TTL_MS = 10_000;
/** A holder stops taking jobs once it has this many bytes of them. */
export const GROUP_BYTES = 256 * 1024;

/** Where locks live. A backend keeps the queue and the clock; all policy is in the engine. */
export interface LockBackend {
  ticket(request: TicketRequest): Ticket;
  /** The locks that are held or waited for: all of them, or those among `keys`. */
  list(keys?: string[]): Promise<LockStatus[]>;
  /** Removes expired leases and abandoned queue entries, at most about `limit` of each. */
  reap(limit?: number): Promise<Reaped>;
  /** Closes the backend's own connections. The client or pool that it was given stays open. */
  close(): void;
}

export interface TicketRequest {
  key: string;
  holder: Holder;
  /** After this long, the ticket counts as abandoned. */
  keepMs: number;
  /** The ticket is refused rather than queued behind this many waiters. */
  maxQueue: number;
  /** It joins behind other urgent tickets, and ahead of the rest. */
  isUrgent?: boolean;
  /** Its caller may give up at any moment, so none of its calls should block. */
  isAbortable?: boolean;
  /** Work that a holder with the same `group`, a short hex string, may take. */
  job?: { group: string; payload: string };
}

/** One attempt to get one lock. Every call must be safe for the server to receive twice. */
export interface Ticket {
  /** Resolves once a request can be sent; absent if one can already. A rejection proves that nothing was. */
  connect(): Promise<unknown> | undefined;
  /** Takes the lock if it is free and nobody waits, else joins the queue. */
  join(leaseMs: number): Promise<Standing>;
  /** Like `join`, but never adds the ticket. Takes over an expired lease and skips absent waiters. */
  check(leaseMs: number): Promise<Standing>;
  /** Resolves when there may be news. It is a hint: it may come early, or never. */
  wake(): Promise<Offered | Served | undefined>;
  /** False when the lease is no longer this ticket's. */
  renew(leaseMs: number): Promise<boolean>;
  /** Releases the lock and delivers the results of its taken jobs, or withdraws from the queue. */
  leave(results: Parcel[]): Promise<Departure>;
  /** Frees what the ticket holds in this process. Only `leave` and `close` may follow. */
  close(): void;
  /** True when a connection broke since `join`, so a call may have been repeated or forgotten. */
  reconnected(): boolean;
}

/** A ticket's job, or its result. */
export type Parcel = [ticketId: string, text: string];

export type Served = { state: 'served'; result: string };
/** The lock is reserved for the ticket until `claimByMs` on this process's clock; `check` claims it. */
export type Offered = { state: 'offered'; fence: number; claimByMs: number };

/** `jobs` are in arrival order. The first `earlierJobs` of them arrived before the holder's own. */
export type Grant = { state: 'granted'; fence: number; jobs: Parcel[]; earlierJobs?: number };

export type Standing =
  | Grant
  /** Queued, or taken by the holder. Without a wake-up, nothing changes for `checkInMs`. */
  | { state: 'waiting'; checkInMs: number }
  | Served
  /** It never joined: the queue is full, or the server turned it away for `cause`. */
  | { state: 'refused'; cause?: unknown }
  /** Dropped for not claiming the lock in time. Its job was never taken. */
  | { state: 'skipped' }
  /** The server does not know the ticket. Its job may have been taken by a holder that is gone. */
  | { state: 'missing' };

export type Departure =
  /** It held a lease that had not expired. */
  | { state: 'released' }
  /** It is out of the queue, and its job was never taken. */
  | { state: 'withdrawn' }
  /** Too late: the holder has its job, and the ticket stays. */
  | { state: 'taken' }
  | Served
  | { state: 'missing' };

export interface Holder {
  host: string;
  pid: number;
  functionName?: string;
  requestId?: string;
  remark?: string;
}

export interface LockStatus {
  key: string;
  /** Null between two holders. */
  holder: (Holder & { fence: number; expiresAt: string }) | null;
  queueLength: number;
}

export interface Reaped {
  locks: number;
  waiters: number;
}

export const describeHolder = (holder: Holder, fence: number, expiresAtMs: number): LockStatus['holder'] => ({
  ...holder,
  fence,
  expiresAt: new Date(expiresAtMs).toISOString(),
});
