/**
 * `statusCode`, `expose` and `headers` are what @middy/http-error-handler reads. It shows the message to
 * the caller, so messages name neither the key nor the cause.
 */
export abstract class LockError extends Error {
  abstract readonly statusCode: number;
  readonly expose = true;
  readonly key: string;

  constructor(message: string, key: string, cause?: unknown) {
    super(message, cause === undefined ? undefined : { cause });
    this.key = key;
  }
}

/** The wait ran out or the queue is full. The work did not run. */
export class LockBusyError extends LockError {
  override readonly name = 'LockBusyError';
  readonly statusCode = 503;
  readonly headers = { 'Retry-After': '1' };

  constructor(key: string) {
    super('The lock is busy', key);
  }
}

/** The lock's server failed or could not be reached. The work did not run. */
export class LockBackendError extends LockError {
  override readonly name = 'LockBackendError';
  readonly statusCode = 503;
  readonly headers = { 'Retry-After': '1' };

  constructor(key: string, cause: unknown) {
    super('The lock backend is unavailable', key, cause);
  }
}

/** The lease ended while the work was running, so somebody else may have held the lock too. */
export class LockLostError extends LockError {
  override readonly name = 'LockLostError';
  readonly statusCode = 409;

  constructor(key: string, cause?: unknown) {
    super('The lock was lost before the work finished', key, cause);
  }
}

/** A grouped job may or may not have been run. */
export class LockOutcomeUnknownError extends LockError {
  override readonly name = 'LockOutcomeUnknownError';
  readonly statusCode = 504;

  constructor(key: string, cause?: unknown) {
    super('The work may or may not have been done', key, cause);
  }
}
