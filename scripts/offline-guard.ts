import { subscribe } from 'node:diagnostics_channel';
import type { IncomingMessage, RequestListener, Server } from 'node:http';
import { assertLocal } from '../lib/http/auth.ts';
import { assertReadable } from '../lib/http/parse-call.ts';
import { problemResponse } from '../lib/http/respond.ts';
import type { StockError } from '../lib/stock/errors.ts';

function check({ url = '', socket, headers }: IncomingMessage, httpPort: number): void {
  // On the invoke port a function cannot tell who is calling, since the caller writes the whole event.
  if (socket.localPort !== httpPort) assertLocal(socket.remoteAddress, headers);
  // serverless-offline decodes a query leniently, and slowly, before a function sees it.
  assertReadable(url.split(/\?(.*)/s)[1] ?? '');
}

/** Checks each request before serverless-offline does, which offers no hook for that. */
export function guardOfflinePorts(httpPort: number): void {
  const guarded = new WeakSet<Server>();
  subscribe('http.server.request.start', (message) => {
    const { server } = message as { server: Server };
    if (guarded.has(server)) return;
    guarded.add(server);
    for (const event of ['request', 'checkContinue']) {
      const listeners = server.listeners(event) as RequestListener[];
      server.removeAllListeners(event).on(event, ((request, response) => {
        try {
          check(request, httpPort);
        } catch (error) {
          const { statusCode, headers, body } = problemResponse((error as StockError).problem);
          return void response.writeHead(statusCode, headers).end(body);
        }
        for (const listener of listeners) listener(request, response);
      }) satisfies RequestListener);
    }
  });
}
