import type { Context } from 'aws-lambda';
import type { Api, Endpoint, HttpEvent } from '../http/api.ts';
import { readKeys } from '../http/auth.ts';
import { unknownRoute } from '../http/problems.ts';
import { routeKey } from '../http/routes.ts';
import { openService } from '../service/service.ts';
import { type Env, readSettings } from '../service/settings.ts';
import { cloudWatchMetrics } from './cloudwatch.ts';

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
