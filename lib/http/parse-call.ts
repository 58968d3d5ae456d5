import { isUtf8 } from 'node:buffer';
import { v7 as uuidv7 } from 'uuid';
import * as v from 'valibot';
import { fieldsOf, isRead, parse, parseInput, type Route, subjectOf } from '../stock/command.ts';
import { invalid, refusal } from '../stock/errors.ts';
import { storedKey, type WriteName } from '../stock/job.ts';
import { kindOf } from '../stock/records.ts';
import { idempotencyKeySchema, inventoryOption } from '../stock/text.ts';
import type { ApiCall, HttpEvent, Middleware } from './api.ts';
import { IN_QUERY, MAX_BODY_BYTES } from './paths.ts';

const MAX_QUERY_PARAMETERS = 200;
const NOTHING = v.optional(v.strictObject({}));
const utf8 = new TextDecoder('utf-8', { fatal: true });

/** Replaces the event with a valid call of its route's command. */
export const parseCall = (): Middleware<HttpEvent & ApiCall> => ({
  name: 'parseCall',
  before(request) {
    const { event, internal } = request;
    const { route, role } = internal;
    assertReadable(event.rawQueryString ?? '');
    const { inventory, ...query } = event.queryStringParameters ?? {};
    const isInQuery = (subjectOf(route) ?? '') in query;
    const named = takeSubject(route, event, query);
    if (!isInQuery && route.routeKey.endsWith('}')) internal.endOfPath = named as string;
    const body = jsonOf(event);
    if (isRead(route)) parse(NOTHING, body, 'body');
    else parse(NOTHING, query, 'query');
    internal.call = {
      id: uuidv7(),
      route,
      command: route.name as WriteName,
      inventory: parse(inventoryOption, inventory, 'inventory'),
      input: parseInput(route, named, isRead(route) ? typed(route, query, event.rawQueryString) : body),
      role,
      idempotencyKey: isRead(route) ? undefined : idempotencyKeyOf(event),
    };
    request.event = internal.call as never;
  },
});

/** The SKU or the id that the path names. One that stands in `query` instead is taken out of it. */
function takeSubject(route: Route, { pathParameters }: HttpEvent, query: Record<string, unknown>): unknown {
  const subject = subjectOf(route);
  if (!subject) return undefined;
  const [inPath, inQuery] = [pathParameters?.[subject], query[subject]];
  if (inQuery === undefined) return inPath;
  if (inPath !== IN_QUERY) throw invalid(subject, `is in the query, so the path must have "${IN_QUERY}"`);
  delete query[subject];
  return inQuery;
}

/** Parsers turn every byte that is not UTF-8 into the same character, which would merge different names. */
export function assertReadable(rawQuery: string): void {
  if (rawQuery.split('&', MAX_QUERY_PARAMETERS + 1).length > MAX_QUERY_PARAMETERS) {
    throw invalid('query', `has more than ${MAX_QUERY_PARAMETERS} parameters`);
  }
  const escapes = rawQuery.match(/(%[\da-f]{2})+/gi) ?? [];
  if (
    /[^ -~]/.test(rawQuery) ||
    !escapes.every((run) => isUtf8(Buffer.from(run.replaceAll('%', ''), 'hex')))
  ) {
    throw invalid('query', 'is not percent-encoded UTF-8');
  }
}

function typed(route: Route, query: Record<string, string | undefined>, rawQuery = ''): object {
  const fields: Record<string, unknown> = query;
  for (const [name, field] of Object.entries(fieldsOf(route))) {
    if (kindOf(field) === 'number' && /^\d+$/.test(query[name] ?? '')) fields[name] = Number(query[name]);
    // A gateway joins repeated parameters with commas, which a SKU may have too.
    if (kindOf(field) === 'array') fields[name] = new URLSearchParams(rawQuery).getAll(name);
  }
  return fields;
}

function jsonOf({ body, isBase64Encoded, headers }: HttpEvent): unknown {
  const bytes = Buffer.byteLength(body ?? '', isBase64Encoded ? 'base64' : 'utf8');
  const sentBytes = Number(headers['content-length']);
  if (bytes > MAX_BODY_BYTES || sentBytes > MAX_BODY_BYTES) {
    throw refusal('too-large', `body: must be at most ${MAX_BODY_BYTES} bytes`, { field: 'body' });
  }
  if (!body) return undefined;
  try {
    if (bytes > sentBytes && body.includes('\uFFFD')) throw new Error('the gateway could not decode it');
    return JSON.parse(isBase64Encoded ? utf8.decode(Buffer.from(body, 'base64')) : body);
  } catch (error) {
    throw invalid('body', `is not valid JSON in UTF-8 (${(error as Error).message})`);
  }
}

function idempotencyKeyOf({ headers }: HttpEvent): string | undefined {
  const header = headers['idempotency-key'];
  if (header === undefined) return undefined;
  const key = header.match(/^"(.*)"$/)?.[1]?.replace(/\\(["\\])/g, '$1') ?? header;
  return parse(idempotencyKeySchema, storedKey(key), 'Idempotency-Key');
}
