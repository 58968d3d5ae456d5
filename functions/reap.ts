import middy from '@middy/core';
import { nowMs } from '../lib/clock.ts';
import { onLambda } from '../lib/hosts/lambda.ts';
import { reap } from '../lib/stock/reap.ts';

/** Enough for a last batch to wait for its lock and commit. */
const RESERVE_MS = 10_000;

/** Runs every minute. It throws when a step failed, so that the function's error alarm sees it. */
export const handler = onLambda(({ stock, lockBackends, log }) =>
  middy().handler(async (_event, context) => {
    const report = await reap(stock, lockBackends, nowMs() + context.getRemainingTimeInMillis() - RESERVE_MS);
    log.info(report, 'reaped');
    if (report.errors.length > 0) throw new Error(`The reaper could not finish: ${report.errors.join('; ')}`);
    return report;
  }),
);
