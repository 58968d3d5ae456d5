import { isRead } from '../stock/command.ts';
import {
  describe,
  outcomeUnknown,
  type Problem,
  STATUS_OF,
  type StockError,
  unavailable,
} from '../stock/errors.ts';
import { toStockError } from '../stock/queue.ts';
import type { Outcome } from '../stock/stores/store.ts';
import type { ApiCall, HttpResponse, Middleware } from './api.ts';

/** Turns the handler's outcome into JSON, and every refusal and error into an RFC 9457 problem. */
export const respond = (): Middleware => ({
  name: 'respond',
  after(request) {
    const { internal } = request;
    const outcome = request.response as Outcome;
    const { status = 200 } = internal.route;
    const response: HttpResponse =
      'refusal' in outcome
        ? problemResponse(outcome.refusal)
        : {
            statusCode: typeof status === 'number' ? status : status(internal.call?.input as never),
            headers: { 'content-type': 'application/json' },
            body: JSON.stringify(outcome.value),
          };
    if (outcome.replayed) response.headers['idempotent-replayed'] = 'true';
    internal.outcome = outcome.replayed ? 'replayed' : 'refusal' in outcome ? outcome.refusal.code : 'ok';
    request.response = response;
  },
  onError(request) {
    const { internal } = request;
    const error = explain(request.error, internal.call);
    internal.outcome = error.code;
    // Causes go to the log line, never to the caller.
    if (error.status >= 500)
      internal.error = (error.status === 500 && Object(error.cause).stack) || describe(error);
    request.response = problemResponse(error.problem);
  },
});

function explain(thrown: Error | null | undefined, call?: ApiCall): StockError {
  const error = thrown?.name === 'TimeoutError' ? outcomeUnknown(thrown) : toStockError(thrown);
  if (error.code !== 'outcome-unknown') return error;
  // A read changes nothing that its caller asked for, whatever became of it.
  if (!call || isRead(call.route)) return unavailable('down', 'A database is unavailable', error.cause);
  return outcomeUnknown(error.cause, call.idempotencyKey ?? call.id);
}

export function problemResponse({ allow, ...problem }: Problem): HttpResponse {
  const status = STATUS_OF[problem.code];
  // Not imported, which would add a sixth to every cold start.
  const title = process.getBuiltinModule('node:http').STATUS_CODES[status];
  const headers: HttpResponse['headers'] = { 'content-type': 'application/problem+json' };
  if (status === 401) headers['www-authenticate'] = 'Bearer';
  if (status === 503) headers['retry-after'] = '1';
  if (allow) headers.allow = allow;
  return {
    statusCode: status,
    headers,
    body: JSON.stringify({ type: 'about:blank', title, status, ...problem }),
  };
}
