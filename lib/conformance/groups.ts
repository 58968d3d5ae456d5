import assert from 'node:assert/strict';
import { acquire, DEFERRED, grouped, type Lease, LockBusyError } from '../lock/index.ts';
import { type Check, lineUp } from './support.ts';

export const groupChecks: Record<string, Check> = {
  async 'one holder serves all waiting jobs in arrival order, and each caller gets its own result'(
    open,
    key,
  ) {
    const groups: string[][] = [];
    const serve = (jobs: string[]): string[] => {
      groups.push(jobs);
      return jobs.map((job) => `${job}!`);
    };
    const jobs = ['a', "b'\\", '😀 "c"', 'd'];
    const results = await lineUp(open, key, jobs.length, (index) =>
      grouped({ backend: open(), name: 'shared' }, serve)(key, jobs[index] as string),
    );
    assert.deepEqual(groups, [jobs]);
    assert.deepEqual(
      results,
      jobs.map((job) => `${job}!`),
    );
  },

  async 'a job that fails leaves the rest of its group alone'(open, key) {
    const serve = (jobs: number[]): Promise<number>[] =>
      jobs.map(async (job) => {
        if (job === 1) throw Object.assign(new RangeError('bad job'), { statusCode: 422 });
        return job * 10;
      });
    const results = await lineUp(open, key, 3, (index) =>
      grouped({ backend: open(), name: 'shared' }, serve)(key, index).catch(
        ({ name, message, statusCode }) => [name, message, statusCode],
      ),
    );
    assert.deepEqual(results, [0, ['RangeError', 'bad job', 422], 20]);
  },

  async 'a holder leaves alone the jobs of another name'(open, key) {
    const groups: number[][] = [];
    const serve = (jobs: number[]): number[] => {
      groups.push(jobs);
      return jobs;
    };
    await lineUp(open, key, 4, (index) =>
      grouped({ backend: open(), name: `release ${index % 2}` }, serve)(key, index),
    );
    assert.deepEqual(groups, [
      [0, 2],
      [1, 3],
    ]);
  },

  async 'a job without a group name never leaves its own handler'(open, key) {
    const handlers = ['charge', 'refund'].map((verb) =>
      grouped({ backend: open() }, (jobs: number[]) => jobs.map(() => verb)),
    );
    const results = await lineUp(open, key, 2, async (index) => handlers[index]?.(key, index));
    assert.deepEqual(results, ['charge', 'refund']);
  },

  async 'an urgent job goes first, and a full queue does not refuse it'(open, key) {
    const served: number[] = [];
    const serve = (jobs: number[]): number[] => jobs.map((job) => served.push(job));
    await lineUp(open, key, 4, (index) =>
      grouped({ backend: open(), name: 'shared', maxQueue: 2 }, serve)(key, index, { urgent: index >= 2 }),
    );
    assert.deepEqual(served, [2, 3, 0, 1]);
  },

  async 'a deferred job is served in a later group, once'(open, key) {
    const served: number[] = [];
    const serveOne = (jobs: number[]): (number | typeof DEFERRED)[] =>
      jobs.map((job, index) => (index === 0 && served.push(job) ? job : DEFERRED));
    const results = await lineUp(open, key, 4, (index) =>
      grouped({ backend: open(), name: 'shared' }, serveOne)(key, index),
    );
    assert.deepEqual([results, served.length], [[0, 1, 2, 3], 4]);
  },

  async 'a job that gave up is never run'(open, key) {
    const backend = open();
    const seen: string[] = [];
    const serve = (jobs: string[]): number[] => jobs.map((job) => seen.push(job));
    const lease = await acquire({ backend, key });
    await assert.rejects(
      grouped({ backend: open(), name: 'shared', waitMs: 50 }, serve)(key, 'impatient'),
      LockBusyError,
    );
    await lease.release();
    await grouped({ backend, name: 'shared' }, serve)(key, 'patient');
    assert.deepEqual(seen, ['patient']);
  },

  async 'more jobs than fit in one group are all served once'(open, key) {
    const sizes: number[] = [];
    const serve = (jobs: string[]): string[] => {
      sizes.push(jobs.length);
      return jobs.map((job) => job.slice(0, 1));
    };
    const results = await lineUp(open, key, 6, (index) =>
      grouped({ backend: open(), name: 'shared' }, serve)(key, String(index).repeat(150_000)),
    );
    assert.deepEqual(results, ['0', '1', '2', '3', '4', '5']);
    assert.deepEqual(sizes, [3, 3]);
  },

  async 'a note goes to the next holder, if that is of the same group'(open, key) {
    const notesOf = async (names: string[]): Promise<unknown[]> => {
      const serve = (jobs: number[], { note }: Lease): { results: unknown[]; note: object } => ({
        results: jobs.map((_, index) => (index === 0 ? (note ?? null) : DEFERRED)),
        note: { from: 'the holder\nbefore' },
      });
      return lineUp(open, key + names, names.length, (index) =>
        grouped({ backend: open(), name: names[index] }, serve)(key + names, index),
      );
    };
    assert.deepEqual(await notesOf(['a', 'b']), [null, null]);
    const notes = (await notesOf(['a', 'a', 'a'])).filter(Boolean);
    assert.deepEqual(
      notes,
      notes.map(() => ({ from: 'the holder\nbefore' })),
    );
    assert.ok(notes.length > 0);
  },
};
