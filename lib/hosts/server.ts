import { isUtf8 } from 'node:buffer';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createServer, type IncomingMessage } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Context } from 'aws-lambda';
import FindMyWay from 'find-my-way';
import readBody from 'raw-body';
import type { Endpoint, HttpEvent, HttpResponse } from '../http/api.ts';
import { problemResponse, unknownRoute } from '../http/problems.ts';
import { MAX_BODY_BYTES, routeKey } from '../http/routes.ts';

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

/** Hosts Lambda handlers on plain HTTP, giving each request the event and context that API Gateway would. */
export async function listen(endpoints: Endpoint[], port: number, host: string): Promise<Listening> {
  const router = FindMyWay({
    maxParamLength: 16_384,
    ignoreTrailingSlash: true,
    querystringParser: parseQuery,
  });
  for (const endpoint of endpoints) {
    router.on(endpoint.route.method, endpoint.route.path.replace(/{(\w+)}/g, ':$1'), () => {}, endpoint);
  }

  async function answer(request: IncomingMessage): Promise<HttpResponse> {
    const match = router.find(request.method as FindMyWay.HTTPMethod, request.url ?? '');
    if (!match) return isDecodable(request.url ?? '') ? unknownRoute() : badUrl();
    const { route, handler }: Endpoint = match.store;
    const event: HttpEvent = {
      routeKey: routeKey(route),
      headers: request.headers as HttpEvent['headers'],
      pathParameters: match.params,
      queryStringParameters: match.searchParams,
      requestContext: { http: { sourceIp: request.socket.remoteAddress ?? '' } },
      ...(await bodyOf(request)),
    };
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
  const params = new URLSearchParams(query);
  return Object.fromEntries([...params.keys()].map((name) => [name, params.getAll(name).join(',')]));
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

function isDecodable(url: string): boolean {
  try {
    return typeof decodeURIComponent(url) === 'string';
  } catch {
    return false;
  }
}

const badUrl = (): HttpResponse =>
  problemResponse({ code: 'invalid-request', detail: 'path: is not percent-encoded UTF-8' });
