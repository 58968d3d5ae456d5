import { setFlagsFromString } from 'node:v8';
import deductStock from '../../functions/deduct-stock.ts';
import holds from '../../functions/holds.ts';
import items from '../../functions/items.ts';
import orders from '../../functions/orders.ts';
import status from '../../functions/status.ts';
import { prometheusMetrics } from '../hosts/prometheus.ts';
import { listen } from '../hosts/server.ts';
import type { Api, Endpoint } from '../http/api.ts';
import type { Keys } from '../http/auth.ts';
import type { Service } from '../service/service.ts';

export const allEndpoints = (api: Api): Endpoint[] =>
  [deductStock, holds, orders, items, status].flatMap((define) => define(api));

export interface ServeOptions {
  keys: Keys;
  port: number;
  host: string;
  stopRequested: Promise<void>;
  onListening?(): void;
}

/** Hosts every HTTP function in this process until asked to stop. */
export async function serve(
  service: Service,
  { keys, port, host, stopRequested, onListening }: ServeOptions,
): Promise<void> {
  // V8 sizes its heap by the machine, and on a large one would double this process's memory for little speed.
  setFlagsFromString('--semi-space-growth-factor=1 --heap-growing-percent=50');
  const { measure, scrapeEndpoint } = prometheusMetrics();
  const api: Api = { ...service, keys, measure };
  const server = await listen([...allEndpoints(api), scrapeEndpoint(api)], port, host);
  service.log.info({ host, port }, 'listening');
  onListening?.();
  await stopRequested;
  service.log.info('draining');
  await server.drain();
}
