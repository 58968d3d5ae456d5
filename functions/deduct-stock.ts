import { v7 as uuidv7 } from 'uuid';
import type { Api, Endpoint } from '../lib/http/api.ts';
import { writeEndpoint } from '../lib/http/endpoint.ts';
import { routes } from '../lib/http/routes.ts';

/**
 * POST /deduct-stock. The request's path:
 *
 * 1. `writeEndpoint` is the outer middy chain: observe, problems, authorize, validate, respond.
 * 2. The action below, with its idempotency key, enters the lock middleware (lib/stock/strategies.ts)
 *    and waits in the queue of its inventory's lock.
 * 3. Whichever instance gets the lock takes the whole queue and settles it (lib/stock/settle.ts):
 *    one load, the rules for each order in turn, one guarded commit.
 * 4. It hands back each result together with the lock, and every instance answers its own buyer.
 */
export default (api: Api): Endpoint[] => [
  writeEndpoint(api, routes.deductStock, ({ body }) => ({ type: 'order', orderId: uuidv7(), ...body })),
];
