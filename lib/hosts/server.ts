import { isUtf8 } from 'node:buffer';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createServer, type IncomingMessage } from 'node:http';
import { parse } from 'node:querystring';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Context } from 'aws-lambda';
import readBody from 'raw-body';
import type { HttpEvent, HttpHandler, HttpResponse } from '../http/api.ts';
import { MAX_BODY_BYTES, type Routed } from '../http/paths.ts';
import { Router } from '../http/router.ts';
import { Turns } from './turns.ts';

export interface Endpoint {
  route: Routed;
  handler: HttpHandler;
}

export interface Listening {
  /** Stops taking requests, and resolves once every one that it took has its answer. */
  drain(): Promise<void>;
}

const INVOCATION_MS = 25_000;
const RECEIVE_TIMEOUT_MS = 10_000;
/** Longer than the idle timeouts of common load balancers, so that they close first. */
const KEEP_ALIVE_MS = 620_000;
const MAX_CONNECTIONS = 20_000;
/** A connection closed at once could drop a request that is already on its way. */
const DRAIN_NOTICE_MS = 500;

/**
 * Hosts Lambda handlers on plain HTTP, giving each request the event and context that API Gateway would.
 * `unmatched` gets the requests that match no endpoint.
 */
export async function listen(
  endpoints: Endpoint[],
  unmatched: HttpHandler,
  port: number,
  host: string,
): Promise<Listening> {
  const router = new Router(endpoints.map(({ route }) => route));
  const byKey = new Map(endpoints.map((endpoint): [string, Endpoint] => [endpoint.route.routeKey, endpoint]));
  const turns = new Turns();

  async function answer(request: IncomingMessage): Promise<HttpResponse> {
    const { method = '', url = '' } = request;
    const [, rawPath = '', rawQueryString = ''] = url.match(/^([^?]*)\??(.*)/s) ?? [];
    const match = router.find(method, rawPath) ?? { routeKey: '$default' };
    const { route, handler = unmatched } = byKey.get(match.routeKey) ?? {};
    const event: HttpEvent = {
      ...match,
      rawPath,
      rawQueryString,
      headers: request.headers as HttpEvent['headers'],
      queryStringParameters: parseQuery(rawQueryString),
      requestContext: { http: { method, sourceIp: request.socket.remoteAddress ?? '' } },
      ...(await bodyOf(request)),
    };
    await turns.take(route !== undefined && 'rule' in route && !('isPurchase' in route));
    return handler(event, newContext('serve'));
  }

  let isDraining = false;
  const running = new Set<Promise<unknown>>();
  const server = createServer(
    {
      requestTimeout: RECEIVE_TIMEOUT_MS,
      connectionsCheckingInterval: 1000,
      keepAliveTimeout: KEEP_ALIVE_MS,
    },
    (request, response) => {
      const work: Promise<unknown> = answer(request).then(
        ({ statusCode, headers, body }) => {
          running.delete(work);
          if (isDraining) headers.connection = 'close';
          headers['content-length'] = String(Buffer.byteLength(body));
          response.writeHead(statusCode, headers).end(body);
        },
        // Handlers never reject, so the client went away while sending.
        () => running.delete(work) && response.destroy(),
      );
      running.add(work);
    },
  );
  server.on('connection', () => turns.hurry());
  server.maxConnections = MAX_CONNECTIONS;
  await once(server.listen({ port, host, backlog: 4096 }), 'listening');

  return {
    async drain() {
      isDraining = true;
      await sleep(DRAIN_NOTICE_MS);
      const closed = once(server.close(), 'close');
      // Closing also stops Node's checks for clients that never finish their request.
      const lastCall = setTimeout(() => server.closeAllConnections(), INVOCATION_MS);
      await closed;
      clearTimeout(lastCall);
      // A request whose client has left may still be serving other instances' buyers.
      await Promise.all(running);
    },
  };
}

export function newContext(functionName: string): Context {
  const deadlineMs = performance.now() + INVOCATION_MS;
  return {
    functionName,
    awsRequestId: randomUUID(),
    getRemainingTimeInMillis: () => deadlineMs - performance.now(),
  } as Context;
}

/** Repeated parameters are joined with commas, as API Gateway does. */
function parseQuery(query: string): Record<string, string> {
  return Object.fromEntries(Object.entries(parse(query)).map(([name, value]) => [name, String(value)]));
}

async function bodyOf(request: IncomingMessage): Promise<Pick<HttpEvent, 'body' | 'isBase64Encoded'>> {
  try {
    const bytes = await readBody(request, { limit: MAX_BODY_BYTES });
    const isBase64Encoded = !isUtf8(bytes);
    return { body: bytes.toString(isBase64Encoded ? 'base64' : 'utf8'), isBase64Encoded };
  } catch (error) {
    if ((error as readBody.RawBodyError).type !== 'entity.too.large') throw error;
    // The handler refuses it by this header, after checking the key. The rest is thrown away as it comes.
    request.headers['content-length'] = String(MAX_BODY_BYTES + 1);
    request.resume();
    return { isBase64Encoded: false };
  }
}
