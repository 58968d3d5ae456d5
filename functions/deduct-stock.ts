import middy from '@middy/core';
import { onLambda } from '../lib/hosts/lambda.ts';
import {
  ANSWER_IN_TIME,
  authorize,
  matchRoute,
  observe,
  parseCall,
  prepare,
  respond,
  routesOf,
} from '../lib/http/chain.ts';
import { locked } from '../lib/lock/index.ts';

/**
 * POST /deduct-stock, which is lib/stock/commands/deduct.ts. The order waits at its inventory's lock
 * (lib/stock/queue.ts), and whichever instance gets the lock settles the whole queue (lib/stock/settle.ts).
 */
export const handler = onLambda(({ stock, keys, ...api }) =>
  middy(ANSWER_IN_TIME)
    .use([
      observe(api),
      respond(),
      matchRoute(routesOf('deduct-stock')),
      authorize(keys),
      parseCall(),
      prepare(stock),
    ])
    .handler(locked(stock.lockOptions, stock.settleGroup)),
);
