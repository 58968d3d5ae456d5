import middy from '@middy/core';
import { collectDefaultMetrics, exponentialBuckets, Histogram, Registry } from 'prom-client';
import type { Api, HttpHandler } from '../http/api.ts';
import { authorize, matchRoute, observe, parseCall, respond } from '../http/chain.ts';
import { health } from '../http/status.ts';
import type { NamedRoute } from '../stock/interface.ts';
import type { Endpoint } from './server.ts';

const ROUTE: NamedRoute = {
  ...health,
  routeKey: 'GET /metrics',
  summary: 'Prometheus metrics',
  role: 'checkout',
};

export function prometheusMetrics(): { measure: Api['measure']; scrapeEndpoint(api: Api): Endpoint } {
  const registry = new Registry();
  collectDefaultMetrics({ register: registry });
  const histogram = (name: string, help: string, buckets: number[], labelNames: string[] = []): Histogram =>
    new Histogram({ name: `stocklock_${name}`, help, buckets, labelNames, registers: [registry] });
  const seconds = exponentialBuckets(0.001, 2, 14);
  const durations = histogram('request_duration_seconds', 'Time to answer a request', seconds, [
    'route',
    'outcome',
  ]);
  const lockWaits = histogram('lock_wait_seconds', 'Time that a write waited for its group', seconds);
  const groupSizes = histogram(
    'group_size',
    'Commands in the commit that served a write',
    exponentialBuckets(1, 2, 12),
  );

  return {
    measure({ route: key, outcome, durationMs, lockWaitMs, groupSize }) {
      durations.observe({ route: key, outcome }, durationMs / 1000);
      if (lockWaitMs !== undefined) lockWaits.observe(lockWaitMs / 1000);
      if (groupSize !== undefined) groupSizes.observe(groupSize);
      return undefined;
    },
    scrapeEndpoint(api) {
      const handler = middy()
        .use([observe(api), respond(), matchRoute([ROUTE]), authorize(api.keys), parseCall()])
        .handler(async () => ({ value: await registry.metrics() })) as unknown as HttpHandler;
      return {
        route: ROUTE,
        async handler(event, context) {
          const response = await handler(event, context);
          if (response.statusCode !== 200) return response;
          return {
            statusCode: 200,
            headers: { 'content-type': registry.contentType },
            body: JSON.parse(response.body),
          };
        },
      };
    },
  };
}
