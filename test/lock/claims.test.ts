import assert from 'node:assert/strict';
import { test } from 'node:test';
import { nowMs } from '../../lib/clock.ts';
import { acquire } from '../../lib/lock/index.ts';
import { keysOf } from '../../lib/lock/redis/keys.ts';
import { open, untilQueued } from '../support/locks.ts';
import { linkTo, redis, redisClient, unique, until } from '../support/world.ts';

const direct = open(redis.url);
const endOfLease = async (key) => Date.parse((await direct.list([key]))[0]?.holder?.expiresAt);

async function offerTo(backend) {
  const key = unique();
  const lease = await acquire({ backend: direct, key });
  const request = backend.request({ key, permits: 1, abandonAfterMs: 60_000, maxQueue: 9, holder: {} });
  await request.connect();
  await request.enter(1000);
  // The first wake-up says that the subscription is ready.
  await request.wait();
  await lease.release();
  return { key, request, offer: await request.wait() };
}

for (const stringNumbers of [false, true]) {
  test(`only an offer that still stands can be claimed, with stringNumbers ${stringNumbers}`, async () => {
    const standing = await offerTo(open(redis.url, { stringNumbers }));
    assert.equal(await standing.offer.claim(1000), true);
    const ended = await offerTo(open(redis.url, { stringNumbers }));
    await direct.forceRelease(ended.key);
    assert.equal(await ended.offer.claim(1000), false);
  });
}

test('a waiter is listed as the holder from its offer on, since its work starts before its claim arrives', async () => {
  // It tries again, because an offer may lapse before it is listed.
  await until(async () => {
    const { key, offer } = await offerTo(open(redis.url));
    const [status] = await direct.list([key]);
    return status?.holder?.fence === offer.granted.fence && status.queueLength === 0;
  }, 3000);
});

test('a claim that the driver sends again stands, and does not undo the renewal behind it', async () => {
  const { link, url } = await linkTo(redis.url);
  const { key, request, offer } = await offerTo(open(url));
  link.silence('replies');
  const claim = offer.claim(30_000);
  await until(async () => (await endOfLease(key)) > Date.now() + 10_000);
  const renewal = request.renew(600_000);
  link.cut();
  assert.deepEqual(await Promise.all([claim, renewal]), [true, true]);
  assert.ok((await endOfLease(key)) > Date.now() + 500_000);
});

test('Redis never rounds a lease down to less than its holder counts on', async () => {
  for (let round = 0; round < 100; round++) {
    const [key, askedAtMs] = [unique(), nowMs()];
    await using _lease = await acquire({ backend: direct, key, leaseMs: 5000 });
    assert.ok((await endOfLease(key)) >= askedAtMs + 5000);
  }
});

test('a join that the driver sends again keeps its place, although the queue has filled behind it', async () => {
  const [key, { link, url }] = [unique(), await linkTo(redis.url)];
  await using _lease = await acquire({ backend: direct, key });
  const terms = { key, permits: 1, abandonAfterMs: 60_000, holder: {} };
  const request = open(url).request({ ...terms, maxQueue: 1 });
  await request.connect();
  link.silence('replies');
  const joining = request.enter(1000);
  await untilQueued(direct, key, 1);
  await direct.request({ ...terms, maxQueue: 9 }).enter(1000);
  link.cut();
  assert.equal((await joining).state, 'waiting');
});

test('a waiter whose offer was evicted is missing, so that it queues again', async () => {
  const { key, request } = await offerTo(open(redis.url));
  await redisClient.del(keysOf(key)[0]);
  assert.equal((await request.enter(1000)).state, 'missing');
});
