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

/** POST /holds, in the same queue as POST /deduct-stock. */
export const handler = onLambda(({ stock, keys, ...api }) =>
  middy(ANSWER_IN_TIME)
    .use([
      observe(api),
      respond(),
      matchRoute(routesOf('holds')),
      authorize(keys),
      parseCall(),
      prepare(stock),
    ])
    .handler(locked(stock.lockOptions, stock.settleGroup)),
);
