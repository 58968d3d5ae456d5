import type { Schema } from '../../db/migrations.ts';
import { FOLLOW } from './following.ts';
import { RELEASE, RENEW, WITHDRAW } from './holding.ts';
import { ENTER } from './joining.ts';
import { migrations } from './migrations.ts';
import { REAP, SWEEP } from './sweeping.ts';

export const lockSchema: Schema = {
  component: 'lock',
  migrations,
  procedures: [ENTER, FOLLOW, RENEW, SWEEP, RELEASE, WITHDRAW, REAP],
  disposableTables: ['stocklock_locks', 'stocklock_waiters', 'stocklock_results'],
};
