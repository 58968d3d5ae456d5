import type middy from '@middy/core';
import type { Context } from 'aws-lambda';
import type { Api, HttpResponse, Middleware, RequestRecord, RequestState } from './api.ts';
import { type Route, routeKey } from './routes.ts';

type Request = middy.Request<unknown, HttpResponse, Error, Context, RequestState>;

/** One log line and one set of measurements per request. Neither has a header, a body or a key in it. */
export function observe(api: Api, route: Route): Middleware<HttpResponse> {
  const routeName = routeKey(route);

  function report({ context, internal, response }: Request): void {
    const { statusCode, headers } = response as HttpResponse;
    const { lockWaitMs, groupSize } = internal.trace;
    const record: RequestRecord = {
      requestId: context.awsRequestId,
      route: routeName,
      inventory: internal.inventory,
      status: statusCode,
      outcome: internal.outcome,
      durationMs: Math.round(performance.now() - internal.startedAtMs),
      lockWaitMs,
      groupSize,
      error: internal.error,
    };
    headers['x-request-id'] = record.requestId;
    if (groupSize !== undefined) headers['server-timing'] = `lock;dur=${lockWaitMs}, group;desc=${groupSize}`;
    const level = statusCode === 500 ? 'error' : statusCode > 500 ? 'warn' : 'info';
    api.log[level](Object.assign(record, api.measure(record)), 'request');
  }

  return {
    name: 'observe',
    before({ internal }) {
      internal.startedAtMs = performance.now();
      internal.trace = {};
    },
    after: report,
    onError: report,
  };
}
