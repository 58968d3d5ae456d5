import middy from '@middy/core';
import { onLambda } from '../lib/hosts/lambda.ts';
import {
  ANSWER_IN_TIME,
  answerRead,
  authorize,
  matchRoute,
  observe,
  parseCall,
  respond,
  routesOf,
} from '../lib/http/chain.ts';

/** Every read of stock. It joins the lock's queue only to release a hold that it finds expired. */
export const handler = onLambda((api) =>
  middy(ANSWER_IN_TIME)
    .use([observe(api), respond(), matchRoute(routesOf('reads')), authorize(api.keys), parseCall()])
    .handler(answerRead(api)),
);
