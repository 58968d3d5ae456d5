import type { Context } from 'aws-lambda';
import { nowMs } from '../lib/clock.ts';
import type { Service } from '../lib/service/service.ts';
import { type ReapReport, reap } from '../lib/stock/reap.ts';

/** Enough for a last batch to wait for its lock and commit. */
const RESERVE_MS = 10_000;

/** Runs every minute. It throws when a step failed, so that the function's error alarm sees it. */
export default (service: Service) =>
  async (_event: unknown, context: Context): Promise<ReapReport> => {
    const untilMs = nowMs() + context.getRemainingTimeInMillis() - RESERVE_MS;
    const report = await reap(service, service.lockBackends, untilMs);
    service.log.info(report, 'reaped');
    if (report.errors.length > 0) throw new Error(`The reaper could not finish: ${report.errors.join('; ')}`);
    return report;
  };
