import middy from '@middy/core';
import httpErrorHandler from '@middy/http-error-handler';
import type { APIGatewayProxyEventV2, APIGatewayProxyResultV2 } from 'aws-lambda';
import { Redis } from 'ioredis';
import { lock } from 'stocklock';
import { redisLocks } from 'stocklock/redis';

export const redis = new Redis(process.env.REDIS_URL ?? '');

/** Two requests for one product never run at once; requests for different products do. */
export const handler = middy<APIGatewayProxyEventV2, APIGatewayProxyResultV2>()
  .use(httpErrorHandler())
  .use(
    lock<APIGatewayProxyEventV2>({
      backend: redisLocks(redis),
      key: (event) => `product:${event.pathParameters?.id}`,
      waitMs: 5000,
    }),
  )
  .handler(async (event, context) => {
    const name = `views:${event.pathParameters?.id}`;
    const views = Number(await redis.get(name)) + 1;
    context.lock.signal.throwIfAborted();
    await redis.set(name, views);
    return { statusCode: 200, body: String(views) };
  });
