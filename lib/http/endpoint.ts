import { hash, randomInt } from 'node:crypto';
import middy from '@middy/core';
import type { Context } from 'aws-lambda';
import type { Action, Outcome } from '../stock/model.ts';
import type { Api, Endpoint, HttpHandler, HttpResponse, Middleware } from './api.ts';
import { authorize } from './auth.ts';
import { observe } from './observe.ts';
import { problemResponse, problems } from './problems.ts';
import { type Route, routeKey } from './routes.ts';
import { type ApiRequest, validate } from './validate.ts';

/** Leaves time to send the 504 that names the idempotency key before Lambda ends the invocation. */
const EARLY_TIMEOUT_MS = 100;

export function endpoint<Of extends Route>(
  api: Api,
  route: Of,
  work: (request: ApiRequest<Of>, context: Context) => Promise<Outcome>,
): Endpoint {
  const handler = middy(work, { timeoutEarlyInMillis: EARLY_TIMEOUT_MS }).use([
    observe(api, route),
    problems(),
    authorize(api.keys, route.role),
    validate(route),
    respond(),
  ]);
  return { route, handler: handler as unknown as HttpHandler };
}

/** An endpoint that changes stock. Its action goes through the strategy, once per idempotency key. */
export const writeEndpoint = <Of extends Route>(
  api: Api,
  route: Of,
  toAction: (request: ApiRequest<Of>) => Action,
): Endpoint =>
  endpoint(api, route, (request, context) => {
    const { params, body, receiptKey, trace } = request;
    // Of the validated request, so that the order of fields and white space make no difference.
    const fingerprint = hash(
      'sha256',
      JSON.stringify([routeKey(route), params, body ?? {}]),
      'base64url',
    ).slice(0, 22);
    const command = {
      inventory: params.inventory,
      action: toAction(request),
      receipt: { key: receiptKey, fingerprint, attempt: randomInt(2 ** 40) },
    };
    return api.submit(command, context, trace);
  });

const respond = (): Middleware<Outcome | HttpResponse> => ({
  name: 'respond',
  after(request) {
    const outcome = request.response as Outcome;
    const isRefusal = 'refusal' in outcome;
    const response = isRefusal
      ? problemResponse(outcome.refusal)
      : jsonResponse(outcome.created ? 201 : 200, outcome.value);
    if (outcome.replayed) response.headers['idempotent-replayed'] = 'true';
    request.internal.outcome = outcome.replayed ? 'replayed' : isRefusal ? outcome.refusal.code : 'ok';
    request.response = response;
  },
});

const jsonResponse = (statusCode: number, value: unknown): HttpResponse => ({
  statusCode,
  headers: { 'content-type': 'application/json' },
  body: JSON.stringify(value),
});
