import type middy from '@middy/core';
import type { APIGatewayProxyEventV2, Context } from 'aws-lambda';
import type { Service } from '../service/service.ts';
import type { Trace } from '../stock/strategies.ts';
import type { Keys, Role } from './auth.ts';
import type { Route } from './routes.ts';

/** The service, with what its host adds for HTTP. */
export interface Api extends Service {
  keys: Keys;
  /** Counts a finished request. What it returns joins the request's log line. */
  measure(record: RequestRecord): object | undefined;
}

export interface RequestRecord extends Trace {
  requestId: string;
  route: string;
  inventory?: string;
  status: number;
  /** `ok`, `replayed`, or the problem's code. */
  outcome: string;
  durationMs: number;
  error?: string;
}

/** The parts of an API Gateway v2 event that the handlers read. */
export type HttpEvent = Pick<
  APIGatewayProxyEventV2,
  'routeKey' | 'headers' | 'body' | 'isBase64Encoded' | 'pathParameters' | 'queryStringParameters'
> & { requestContext: { http: { sourceIp: string } } };

export interface HttpResponse {
  statusCode: number;
  headers: Record<string, string>;
  body: string;
}

export type HttpHandler = (event: HttpEvent, context: Context) => Promise<HttpResponse>;

export interface Endpoint {
  route: Route;
  handler: HttpHandler;
}

/** What the middlewares of one request tell each other, in middy's `request.internal`. */
export type RequestState = {
  startedAtMs: number;
  trace: Trace;
  role?: Role;
  inventory?: string;
  idempotencyKey?: string;
  outcome: string;
  error?: string;
};

export type Middleware<Response = unknown> = middy.MiddlewareObj<
  HttpEvent,
  Response,
  Error,
  Context,
  RequestState
>;
