import { v7 as uuidv7 } from 'uuid';
import type { Api, Endpoint } from '../lib/http/api.ts';
import { writeEndpoint } from '../lib/http/endpoint.ts';
import { routes } from '../lib/http/routes.ts';

export default (api: Api): Endpoint[] => [
  writeEndpoint(api, routes.holdStock, ({ body: { ttlSeconds, ...order } }) => ({
    type: 'order',
    orderId: uuidv7(),
    holdSeconds: ttlSeconds,
    ...order,
  })),
];
