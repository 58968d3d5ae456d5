import { setFlagsFromString } from 'node:v8';
import { handler as consolePage } from '../../functions/console.ts';
import { handler as deductStock } from '../../functions/deduct-stock.ts';
import { handler as holds } from '../../functions/holds.ts';
import { handler as items } from '../../functions/items.ts';
import { handler as orders } from '../../functions/orders.ts';
import { handler as reads } from '../../functions/reads.ts';
import { handler as status } from '../../functions/status.ts';
import { prometheusMetrics } from '../hosts/prometheus.ts';
import { listen } from '../hosts/server.ts';
import type { Api, HttpHandler, Keys } from '../http/api.ts';
import { allRoutes, functionOf, type HttpFunction } from '../http/routes.ts';
import type { Service } from '../service/service.ts';

export type Handlers = Record<HttpFunction, HttpHandler>;

const FUNCTIONS = { 'deduct-stock': deductStock, holds, orders, items, reads, status };

export const buildHandlers = (api: Api): Handlers =>
  Object.fromEntries(
    Object.entries(FUNCTIONS).map(([name, { build }]) => [name, build(api)]),
  ) as unknown as Handlers;

export interface ServeOptions {
  keys: Keys;
  port: number;
  host: string;
  stopRequested: Promise<void>;
  onListening?(): void;
  build?: typeof buildHandlers;
}

/** Hosts every HTTP function in this process until asked to stop. */
export async function serve(
  service: Service,
  { keys, port, host, stopRequested, onListening, build = buildHandlers }: ServeOptions,
): Promise<void> {
  // V8 sizes its heap by the machine, and on a large one would double this process's memory for little speed.
  setFlagsFromString('--heap-growing-percent=50');
  const { measure, scrapeEndpoint } = prometheusMetrics();
  const api: Api = { ...service, keys, measure };
  const handlers = build(api);
  const endpoints = allRoutes.map((route) => ({ route, handler: handlers[functionOf(route)] }));
  const page = { route: { routeKey: 'GET /console' } as const, handler: consolePage };
  const server = await listen([...endpoints, scrapeEndpoint(api), page], handlers.status, port, host);
  service.log.info({ host, port }, 'listening');
  onListening?.();
  await stopRequested;
  service.log.info('draining');
  await server.drain();
}
