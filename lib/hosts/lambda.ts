import { Metrics, MetricUnit } from '@aws-lambda-powertools/metrics';
import type { Context } from 'aws-lambda';
import type { Api, Endpoint, HttpEvent, RequestRecord } from '../http/api.ts';
import { readKeys } from '../http/auth.ts';
import { unknownRoute } from '../http/problems.ts';
import { routeKey } from '../http/routes.ts';
import { openService } from '../service/service.ts';
import { type Env, readSettings } from '../service/settings.ts';

type Handler = (event: never, context: Context) => Promise<unknown>;

/** Starts one of functions/ on Lambda or serverless-offline. A bad setting fails the start. */
export async function startFunction(define: (api: Api) => Endpoint[] | Handler, env: Env): Promise<Handler> {
  const isLocal = env.IS_OFFLINE === 'true';
  const settings = readSettings(env);
  const keys = readKeys(env, { isLocal });
  const measure = isLocal ? () => undefined : cloudWatchMetrics(env.STOCKLOCK_STACK ?? 'stocklock');
  const defined = define({ ...(await openService(settings)), keys, measure });
  if (!Array.isArray(defined)) return defined;

  const handlers = new Map(defined.map(({ route, handler }) => [routeKey(route), handler]));
  return async (event: HttpEvent, context) =>
    handlers.get(event.routeKey)?.(event, context) ?? unknownRoute();
}

/** In the embedded metric format, so that the request's log line is its metrics too. */
export function cloudWatchMetrics(stack: string): Api['measure'] {
  const metrics = new Metrics({ namespace: 'stocklock', serviceName: stack });
  return ({ outcome, durationMs, lockWaitMs, groupSize }: RequestRecord) => {
    metrics.addDimension('outcome', outcome);
    metrics.addMetric('durationMs', MetricUnit.Milliseconds, durationMs);
    if (lockWaitMs !== undefined) metrics.addMetric('lockWaitMs', MetricUnit.Milliseconds, lockWaitMs);
    if (groupSize !== undefined) metrics.addMetric('groupSize', MetricUnit.Count, groupSize);
    const fields = metrics.serializeMetrics();
    metrics.clearMetrics();
    metrics.clearDimensions();
    return fields;
  };
}
