import { once } from 'node:events';
import { grouped, withLock } from '../../lib/lock/index.ts';
import { backendAt } from './backends.ts';

// A separate process that takes a lock, tells its parent, and holds it until told to go on.
const { url, key, job, clockSkewMs = 0, ...options } = JSON.parse(process.argv[2]);
const realNow = Date.now;
Date.now = () => realNow() + clockSkewMs;
const { backend, close } = backendAt(url);

async function hold({ fence, signal }, jobs) {
  process.send({ event: 'holding', fence, jobs });
  await once(process, 'message');
  process.send({ event: 'resumed', aborted: signal.aborted });
  return jobs?.map((each) => `${each} by the child`);
}

const work = job
  ? grouped({ backend, ...options }, (jobs, lease) => hold(lease, jobs))(key, job)
  : withLock({ backend, key, ...options }, (lease) => hold(lease));
const error = await work.then(
  () => undefined,
  ({ name }) => name,
);
await close();
process.send({ event: 'done', error }, () => process.disconnect());
