import { describe, test } from 'node:test';
import { lockConformance } from '../../lib/conformance/index.ts';
import { memoryLocks } from '../../lib/lock/memory.ts';
import { open } from '../support/locks.ts';
import { mysql, redis } from '../support/world.ts';

const memory = memoryLocks();
describe('memory', () => lockConformance(test, () => memory));
describe('redis', () => lockConformance(test, () => open(redis.url)));
describe('mysql', () => lockConformance(test, () => open(mysql.url)));

describe('redis with a key prefix, on RESP2', () =>
  lockConformance(test, () => open(redis.url, { keyPrefix: 'shop[1]:', protocol: 2, stringNumbers: true })));

describe('mysql without FOUND_ROWS, on a pool of one latin1 connection', () =>
  lockConformance(test, () =>
    open(mysql.url, { flags: ['-FOUND_ROWS'], charset: 'latin1', connectionLimit: 1, typeCast: false }),
  ));
