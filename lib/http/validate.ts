import { v7 as uuidv7 } from 'uuid';
import * as v from 'valibot';
import type { Trace } from '../stock/strategies.ts';
import { text } from '../stock/text.ts';
import type { HttpEvent, Middleware } from './api.ts';
import { ProblemError } from './problems.ts';
import { MAX_BODY_BYTES, type Route } from './routes.ts';

/** What a handler gets in place of the raw event. */
export interface ApiRequest<Of extends Route> {
  params: v.InferOutput<Of['params']>;
  body: Of extends { body: infer Schema extends v.GenericSchema } ? v.InferOutput<Schema> : unknown;
  /** Scoped by role. Every write has one, the caller's or our own. */
  receiptKey: string;
  trace: Trace;
}

export const idempotencyKeySchema = text(255);
/** Stands in the path for a SKU that is given as `?sku=`, because gateways decode `%2F` before they route. */
export const SKU_IN_QUERY = '-';

const NO_BODY = v.optional(v.strictObject({}));
const utf8 = new TextDecoder('utf-8', { fatal: true });

export const validate = (route: Route): Middleware => ({
  name: 'validate',
  before(request) {
    const { event, internal } = request;
    const params = parse(route.params, paramsOf(event), 'query');
    const body = parse(route.body ?? NO_BODY, jsonOf(event), 'body');
    internal.inventory = params.inventory;
    if (route.method !== 'GET') internal.idempotencyKey = idempotencyKeyOf(event);
    const receiptKey = `${internal.role}:${internal.idempotencyKey}`;
    request.event = { params, body, receiptKey, trace: internal.trace } satisfies ApiRequest<Route> as never;
  },
});

const invalid = (field: string, problem: string): ProblemError =>
  new ProblemError('invalid-request', `${field}: ${problem}`, { field });

function parse<Schema extends v.GenericSchema>(
  schema: Schema,
  input: unknown,
  whole: string,
): v.InferOutput<Schema> {
  const result = v.safeParse(schema, input, { abortEarly: true });
  if (result.success) return result.output;
  const [issue] = result.issues;
  const field =
    v
      .getDotPath(issue)
      ?.replace(/\.(\d+)/g, '[$1]')
      .slice(0, 255) ?? whole;
  if (issue.type !== 'strict_object') throw invalid(field, issue.message);
  if (issue.expected === 'never') throw invalid(field, 'is not a known field');
  throw invalid(field, issue.input === undefined ? 'is required' : 'must be a JSON object');
}

function paramsOf({ pathParameters, queryStringParameters: query }: HttpEvent): object {
  const params = { ...query, ...pathParameters };
  if (query?.sku === undefined || !pathParameters?.sku) return params;
  if (pathParameters.sku !== SKU_IN_QUERY)
    throw invalid('sku', `is in the query, so the path must have "${SKU_IN_QUERY}"`);
  return { ...params, sku: query.sku };
}

function jsonOf({ body, isBase64Encoded, headers }: HttpEvent): unknown {
  const bytes = Buffer.byteLength(body ?? '', isBase64Encoded ? 'base64' : 'utf8');
  if (bytes > MAX_BODY_BYTES || Number(headers['content-length']) > MAX_BODY_BYTES) {
    throw new ProblemError('too-large', `body: must be at most ${MAX_BODY_BYTES} bytes`, { field: 'body' });
  }
  if (!body) return undefined;
  try {
    return JSON.parse(isBase64Encoded ? utf8.decode(Buffer.from(body, 'base64')) : body);
  } catch (error) {
    throw invalid('body', `is not valid JSON in UTF-8 (${(error as Error).message})`);
  }
}

function idempotencyKeyOf({ headers }: HttpEvent): string {
  const header = headers['idempotency-key'];
  if (header === undefined) return uuidv7();
  const unquoted = header.match(/^"(.*)"$/)?.[1]?.replace(/\\(["\\])/g, '$1') ?? header;
  return parse(idempotencyKeySchema, unquoted, 'Idempotency-Key');
}
