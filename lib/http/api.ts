import type middy from '@middy/core';
import type { APIGatewayProxyEventV2, Context } from 'aws-lambda';
import type { Service } from '../service/service.ts';
import type { Role } from '../stock/command.ts';
import type { NamedRoute } from '../stock/interface.ts';
import type { Call } from '../stock/job.ts';

/** Digests of the accepted keys, or no keys at all on a developer's own machine. */
export type Keys = { role: Role; digest: Buffer }[] | 'loopback-only';

/** The service, with what its host adds for HTTP. */
export interface Api extends Service {
  keys: Keys;
  /** API Gateway decodes a path, and then drops whatever follows a question mark in it. */
  mayCutPaths?: boolean;
  /** Counts a finished request. What it returns joins the request's log line. */
  measure(record: RequestRecord): object | undefined;
}

export interface RequestRecord {
  requestId: string;
  route: string;
  inventory?: string;
  status: number;
  /** `ok`, `replayed`, or the problem's code. */
  outcome: string;
  durationMs: number;
  lockWaitMs?: number;
  groupSize?: number;
  error?: string;
}

/** The parts of an API Gateway v2 event that the handlers read. */
export type HttpEvent = Pick<
  APIGatewayProxyEventV2,
  'routeKey' | 'headers' | 'body' | 'isBase64Encoded' | 'pathParameters' | 'queryStringParameters'
> &
  Partial<Pick<APIGatewayProxyEventV2, 'rawPath' | 'rawQueryString'>> & {
    requestContext: { http: { sourceIp: string; method?: string } };
  };

export interface HttpResponse {
  statusCode: number;
  headers: Record<string, string>;
  body: string;
}

export type HttpHandler = (event: HttpEvent, context: Context) => Promise<HttpResponse>;

/** What a handler gets in place of the raw event. */
export interface ApiCall extends Call {
  route: NamedRoute;
}

/** What the middlewares of one request tell each other, in middy's `request.internal`. */
export type RequestState = {
  startedAtMs: number;
  route: NamedRoute;
  role?: Role;
  call?: ApiCall;
  /** The SKU or the id, if the path ends in it. */
  endOfPath?: string;
  outcome: string;
  error?: string;
};

export type Middleware<Event = HttpEvent> = middy.MiddlewareObj<Event, unknown, Error, Context, RequestState>;
