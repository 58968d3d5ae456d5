import { isFailure } from '../stock/store.ts';
import type { HttpResponse, Middleware, RequestState } from './api.ts';

export const STATUS_OF = {
  'invalid-request': 400,
  unauthorized: 401,
  forbidden: 403,
  'unknown-item': 404,
  'unknown-order': 404,
  'unknown-route': 404,
  'not-on-sale': 409,
  'limit-exceeded': 409,
  'insufficient-stock': 409,
  'version-conflict': 409,
  'hold-expired': 409,
  'invalid-transition': 409,
  'too-large': 413,
  'idempotency-mismatch': 422,
  internal: 500,
  busy: 503,
  unavailable: 503,
  'outcome-unknown': 504,
} as const;

export interface Problem {
  code: keyof typeof STATUS_OF;
  detail: string;
}

/** Thrown to answer with a problem. Members beyond `code` and `detail` go into its body. */
export class ProblemError extends Error {
  readonly problem: Problem;

  constructor(code: Problem['code'], detail: string, members?: object) {
    super(detail);
    this.problem = { code, detail, ...members };
  }
}

export function problemResponse(problem: Problem): HttpResponse {
  const status = STATUS_OF[problem.code];
  // Not imported, which would add a sixth to every cold start.
  const title = process.getBuiltinModule('node:http').STATUS_CODES[status];
  const headers: HttpResponse['headers'] = { 'content-type': 'application/problem+json' };
  if (status === 401) headers['www-authenticate'] = 'Bearer';
  if (status === 503) headers['retry-after'] = '1';
  return {
    statusCode: status,
    headers,
    body: JSON.stringify({ type: 'about:blank', title, status, ...problem }),
  };
}

export const unknownRoute = (): HttpResponse =>
  problemResponse({
    code: 'unknown-route',
    detail: 'No route has this method and path; GET /openapi.json lists them',
  });

const DETAILS = {
  busy: 'Too many requests are waiting. Nothing was changed; try again',
  unavailable: 'A database is unavailable. Nothing was changed; try again',
  'outcome-unknown':
    'The request may have been applied. Send it again with idempotencyKey as its Idempotency-Key',
  internal: 'The service failed; its log has the cause',
};

/** Turns every error into an RFC 9457 problem. Causes go to the log line, never to the caller. */
export const problems = (): Middleware => ({
  name: 'problems',
  onError(request) {
    const { error, internal } = request;
    const problem = error instanceof ProblemError ? error.problem : unexpected(error, internal);
    internal.outcome = problem.code;
    request.response = problemResponse(problem);
  },
});

function unexpected(
  error: Error | null | undefined,
  state: RequestState,
): Problem & { idempotencyKey?: string } {
  const { idempotencyKey } = state;
  let code: keyof typeof DETAILS = 'internal';
  if (error?.name === 'TimeoutError') code = 'outcome-unknown';
  else if (isFailure(error)) code = error.code;
  // A read changes nothing that its caller asked for, whatever became of it.
  if (code === 'outcome-unknown' && idempotencyKey === undefined) code = 'unavailable';
  state.error = code === 'internal' ? (error?.stack ?? String(error)) : error?.message;
  return {
    code,
    detail: DETAILS[code],
    idempotencyKey: code === 'outcome-unknown' ? idempotencyKey : undefined,
  };
}
