import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { acquire, type LockBackend, type LockRequest, type LockStatus } from '../lock/index.ts';

/** Each call returns a backend on the same server, as another process would have. The caller closes them. */
export type Open = () => LockBackend;
export type Check = (open: Open, key: string) => Promise<void>;

export const SHORT_LEASE_MS = 200;
export const PATIENCE_MS = 20_000;

export async function untilStatus(
  backend: LockBackend,
  key: string,
  isReached: (status?: LockStatus) => boolean,
): Promise<void> {
  const giveUpAtMs = Date.now() + PATIENCE_MS;
  while (!isReached((await backend.list([key]))[0])) {
    assert.ok(Date.now() < giveUpAtMs, 'the lock never reached the expected state');
    await sleep(5);
  }
}

export const untilQueued = (backend: LockBackend, key: string, length: number): Promise<void> =>
  untilStatus(backend, key, (status) => status?.queueLength === length);

/** A request with nobody behind it, like that of a process that died right after joining. */
export async function deadRequest(backend: LockBackend, key: string): Promise<LockRequest> {
  const holder = { host: 'gone', pid: 0 };
  const request = backend.request({ key, holder, permits: 1, abandonAfterMs: SHORT_LEASE_MS, maxQueue: 10 });
  await request.connect();
  await request.enter(SHORT_LEASE_MS);
  return request;
}

/** Queues `start(0)`, `start(1)`, ... behind a holder, one after the other, and then lets them go. */
export async function lineUp<Result>(
  open: Open,
  key: string,
  count: number,
  start: (index: number) => Promise<Result>,
): Promise<Result[]> {
  const backend = open();
  const lease = await acquire({ backend, key });
  const running: Promise<Result>[] = [];
  for (let index = 0; index < count; index++) {
    running.push(start(index));
    await untilQueued(backend, key, index + 1);
  }
  await lease.release();
  return Promise.all(running);
}
