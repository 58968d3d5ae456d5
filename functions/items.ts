import middy from '@middy/core';
import { onLambda } from '../lib/hosts/lambda.ts';
import {
  ANSWER_IN_TIME,
  authorize,
  matchRoute,
  observe,
  parseCall,
  prepare,
  refuseCutSku,
  respond,
  routesOf,
} from '../lib/http/chain.ts';
import { locked } from '../lib/lock/index.ts';

/** An operator's changes to items, which go ahead of the buyers in the queue. */
export const handler = onLambda(({ stock, keys, ...api }) =>
  middy(ANSWER_IN_TIME)
    .use([
      observe(api),
      respond(),
      matchRoute(routesOf('items')),
      authorize(keys),
      parseCall(),
      refuseCutSku(stock, api),
      prepare(stock),
    ])
    .handler(locked(stock.lockOptions, stock.settleGroup)),
);
