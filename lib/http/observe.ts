import type { Api, HttpResponse, Middleware, RequestRecord } from './api.ts';

/** One log line and one set of measurements per request. Neither has a header, a body or a key in it. */
export function observe({ log, measure }: Pick<Api, 'log' | 'measure'>): Middleware {
  const report: Middleware['after'] = ({ context, internal, response }) => {
    const { statusCode, headers } = response as HttpResponse;
    const { inventory, served } = internal.call ?? {};
    const record: RequestRecord = {
      requestId: context.awsRequestId,
      route: internal.route?.routeKey ?? '$default',
      inventory,
      status: statusCode,
      outcome: internal.outcome,
      durationMs: Math.round(performance.now() - internal.startedAtMs),
      lockWaitMs: served && Math.round(served.waitedMs),
      groupSize: served?.groupSize,
      error: internal.error,
    };
    headers['x-request-id'] = record.requestId;
    if (served) headers['server-timing'] = `lock;dur=${record.lockWaitMs}, group;desc=${served.groupSize}`;
    const level = statusCode === 500 ? 'error' : statusCode > 500 ? 'warn' : 'info';
    log[level](Object.assign(record, measure(record)), 'request');
  };

  return {
    name: 'observe',
    before({ internal }) {
      internal.startedAtMs = performance.now();
    },
    after: report,
    onError: report,
  };
}
