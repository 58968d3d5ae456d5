import middy from '@middy/core';
import { onLambda } from '../lib/hosts/lambda.ts';

/** Invoked by `npm run deploy`, because only a function can reach a database inside the VPC. */
export const handler = onLambda(({ migrate }) => middy().handler(async () => ({ applied: await migrate() })));
