/** A held lock, on one key or several. */
export interface Lease extends AsyncDisposable {
  /** Grows with every grant of the key. With several keys, the highest of theirs. */
  readonly fence: number;
  /** Aborts with a `LockLostError` when the lease is lost, or with the reason of the caller's signal. */
  readonly signal: AbortSignal;
  /** How many times its holder has entered the lock and not yet left. */
  readonly count: number;
  readonly waitedMs: number;
  /** In a group: what the holder before left for this one. It may always be missing. */
  readonly note?: unknown;
  fenceOf(key: string): number;
  /** Rejects only with `LockLostError`, when the lease did not last until now. Later calls do nothing. */
  release(): Promise<void>;
  /** Stops holding here, and keeps the lock taken for `forMs`. Returns a token for `resume`. */
  handOver(options: { forMs: number }): Promise<string>;
}
