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
} from '../lib/http/chain.ts';
import { rerouteDefault } from '../lib/http/router.ts';
import { allRoutes } from '../lib/http/routes.ts';
import { isRead } from '../lib/stock/command.ts';

/** Health, locks and the OpenAPI document, and whatever the gateway could match to no route. */
export const handler = onLambda((api) =>
  middy(ANSWER_IN_TIME)
    .use([
      observe(api),
      respond(),
      rerouteDefault(allRoutes),
      matchRoute(allRoutes.filter(isRead)),
      authorize(api.keys),
      parseCall(),
    ])
    .handler(answerRead(api)),
);
