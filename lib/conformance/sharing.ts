import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import {
  acquire,
  type Lease,
  type LockBackend,
  type LockStatus,
  type Policy,
  tryAcquire,
  withLock,
} from '../lock/index.ts';
import { type Check, type Open, PATIENCE_MS, untilQueued, untilStatus } from './support.ts';

type Sharing = Pick<Policy, 'permits' | 'mode'>;

const SHARED: Sharing = { mode: 'shared' };

/** Queues these callers in order. Each step names those who must hold together before the first of them leaves. */
async function assertSteps(open: Open, key: string, callers: Sharing[], steps: string[]): Promise<void> {
  const backend = open();
  const gate = await acquire({ backend, key });
  const leases: Promise<Lease>[] = [];
  for (const [index, sharing] of callers.entries()) {
    leases.push(acquire({ backend: open(), key, waitMs: PATIENCE_MS, remark: String(index), ...sharing }));
    await untilQueued(backend, key, index + 1);
  }
  await gate.release();
  const holdersOf = (status?: LockStatus): string =>
    status?.holders.map(({ remark }) => remark).join('') ?? '';
  for (const [index, step] of steps.entries()) {
    await untilStatus(backend, key, (status) => holdersOf(status).length >= step.length);
    // Long enough for one who should stay out to get in.
    await sleep(80);
    assert.equal(holdersOf((await backend.list([key]))[0]), step);
    await (await leases[index])?.release();
  }
}

export const sharingChecks: Record<string, Check> = {
  async 'as many hold as there are permits, in their order of arrival'(open, key) {
    await assertSteps(open, key, Array(4).fill({ permits: 2 }), ['01', '12', '23', '3']);
  },

  async 'among callers that disagree on permits, the stricter number counts'(open, key) {
    const callers = [5, 2, 5, 5, 5].map((permits) => ({ permits }));
    await assertSteps(open, key, callers, ['01', '12', '234', '34', '4']);
  },

  async 'readers hold together, and a writer waits only for those ahead of it'(open, key) {
    await assertSteps(open, key, [SHARED, SHARED, {}, SHARED, SHARED], ['01', '1', '2', '34', '4']);
  },

  async 'a crowd never has more holders than permits, and each has a fence of its own'(open, key) {
    const backends = [open(), open(), open()];
    const fences = new Set<number>();
    let inside = 0;
    const enter = (backend: LockBackend): Promise<void> =>
      withLock({ backend, key, permits: 3, waitMs: PATIENCE_MS }, async ({ fence }) => {
        assert.ok(++inside <= 3);
        await sleep(fences.add(fence).size % 7);
        inside--;
      });
    await Promise.all(Array.from({ length: 20 }, () => backends.map(enter)).flat());
    assert.equal(fences.size, 60);
  },

  async 'a holder that stays does not stop the other permits from going round'(open, key) {
    const options = { key, permits: 2, waitMs: 3000 };
    const staying = await acquire({ backend: open(), ...options });
    await Promise.all(
      Array.from({ length: 8 }, () => withLock({ backend: open(), ...options }, () => sleep(5))),
    );
    await staying.release();
  },

  async 'readers get in when the writer ahead of them gives up, and a reader cannot turn writer'(open, key) {
    const backend = open();
    await withLock({ backend, key, ...SHARED }, () => assert.rejects(acquire({ backend, key }), TypeError));
    const reader = await acquire({ backend, key, ...SHARED });
    const impatience = new AbortController();
    const writer = assert.rejects(acquire({ backend: open(), key, signal: impatience.signal }));
    await untilQueued(backend, key, 1);
    assert.equal(await tryAcquire({ backend, key, ...SHARED }), undefined);
    const next = withLock({ backend: open(), key, ...SHARED }, () => {});
    await untilQueued(backend, key, 2);
    impatience.abort();
    await Promise.all([writer, next]);
    await reader.release();
  },
};
