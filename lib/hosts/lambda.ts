import type { Context } from 'aws-lambda';
import type { Api } from '../http/api.ts';
import { readKeys } from '../http/auth.ts';
import { openService } from '../service/service.ts';
import { readSettings } from '../service/settings.ts';
import { cloudWatchMetrics } from './cloudwatch.ts';

type Handler = (event: never, context: Context) => Promise<unknown>;

export interface LambdaHandler<Built extends Handler> {
  (event: unknown, context: Context): Promise<unknown>;
  /** Makes the same handler on another service, for hosts other than Lambda. */
  build(api: Api): Built;
  /** Opens the service that the environment describes. A bad setting makes it reject. */
  start(): Promise<Built>;
}

/** A function's handler, for Lambda or serverless-offline. Its bundle starts it while Lambda initializes. */
export function onLambda<Built extends Handler>(build: (api: Api) => Built): LambdaHandler<Built> {
  let started: Promise<Built> | undefined;
  const start = (): Promise<Built> => {
    started ??= apiFrom(process.env).then(build);
    return started;
  };
  const handler = async (event: unknown, context: Context): Promise<unknown> =>
    (await start())(event as never, context);
  return Object.assign(handler, { build, start });
}

async function apiFrom(env: NodeJS.ProcessEnv): Promise<Api> {
  const isLocal = env.IS_OFFLINE === 'true';
  const settings = readSettings(env);
  const keys = readKeys(env, { isLocal });
  const measure = isLocal ? () => undefined : cloudWatchMetrics(env.STOCKLOCK_STACK ?? 'stocklock');
  return { ...(await openService(settings)), keys, measure, mayCutPaths: !isLocal };
}
