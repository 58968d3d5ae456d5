import { v7 as uuidv7 } from 'uuid';
import * as v from 'valibot';
import { pause } from '../clock.ts';
import { isRead, subjectOf } from '../stock/command.ts';
import { outcomeUnknown, STATUS_OF, StockError, unavailable } from '../stock/errors.ts';
import { type MethodCall, type Stock, stockOf } from '../stock/interface.ts';
import { inventoryOption, parseOptions, wholeNumber } from '../stock/text.ts';
import { IN_QUERY, methodOf, pathOf, serviceUrl } from './paths.ts';

export * from '../stock/public.ts';

export interface ClientOptions {
  /** The service's address, with any path that a gateway puts in front. */
  url: string | URL;
  /** The checkout, admin or read-only key. A service that runs without keys needs none. */
  key?: string;
  /** Default `main`. */
  inventory?: string;
  /** How long one call may take with all of its retries. Default 30 s. */
  deadlineMs?: number;
  /** An attempt that has no answer after this long is made again. Default 10 s. */
  attemptTimeoutMs?: number;
  fetch?: typeof fetch;
}

const clientOptions = v.strictObject({
  url: v.pipe(v.unknown(), v.transform(String), serviceUrl),
  key: v.optional(
    v.pipe(v.string('must be text'), v.trim(), v.regex(/^[!-~]*$/, 'must be printable ASCII without spaces')),
  ),
  inventory: inventoryOption,
  deadlineMs: v.optional(wholeNumber(1, 2 ** 31 - 1), 30_000),
  attemptTimeoutMs: v.optional(wholeNumber(1, 2 ** 31 - 1), 10_000),
  fetch: v.optional(v.custom<typeof fetch>((given) => typeof given === 'function', 'must be a function')),
});

type Settings = v.InferOutput<typeof clientOptions>;

/** An attempt that did not end with a result. */
interface Failure {
  error: StockError;
  /** Only our own problems, and a connection that never opened, promise that nothing was changed. */
  changedNothing: boolean;
  /** Absent when trying again would not help. */
  retryAfterMs?: number;
}

const FIRST_PAUSE_MS = 50;
const MAX_PAUSE_MS = 2000;
const NEVER_CONNECTED = ['ECONNREFUSED', 'ENOTFOUND', 'EAI_AGAIN', 'UND_ERR_CONNECT_TIMEOUT'];

/** The service over HTTP. Each write has one idempotency key, with which it is retried until it has an answer. */
export function createClient(options: ClientOptions): Stock {
  const settings = parseOptions(clientOptions, options);
  return stockOf((call) => send(settings, call));
}

async function send(settings: Settings, call: MethodCall): Promise<unknown> {
  const { route, signal, idempotencyKey = uuidv7() } = call;
  const request = requestFor(settings, call, idempotencyKey);
  const deadlineAtMs = performance.now() + settings.deadlineMs;
  /** Why an earlier attempt may have been applied. */
  let doubt: StockError | undefined;

  for (let pauseMs = FIRST_PAUSE_MS; ; pauseMs = Math.min(2 * pauseMs, MAX_PAUSE_MS)) {
    const limitMs = Math.min(settings.attemptTimeoutMs, deadlineAtMs - performance.now());
    const ending = await attempt(settings.fetch ?? fetch, request, limitMs, signal);
    if ('result' in ending) return ending.result;
    const { error, changedNothing, retryAfterMs } = ending;
    if (changedNothing && isFinal(error)) throw error;
    if (!changedNothing && !isRead(route)) doubt = error;

    const waitMs = (retryAfterMs ?? Number.POSITIVE_INFINITY) + pauseMs * (0.5 + Math.random());
    const mayRetry = performance.now() + waitMs < deadlineAtMs;
    if (mayRetry) await pause(waitMs, signal);
    if (mayRetry && !signal?.aborted) continue;
    if (doubt) throw outcomeUnknown(signal?.aborted ? signal.reason : doubt, idempotencyKey);
    throw signal?.aborted ? signal.reason : error;
  }
}

/** These rest on the key's receipt, so an earlier attempt that is still on its way gets the same answer. */
const isFinal = ({ status, code }: StockError): boolean => status === 409 || code === 'idempotency-mismatch';

function requestFor(
  { url, key, inventory }: Settings,
  { route, named = '', fields }: MethodCall,
  idempotencyKey: string,
): [URL, RequestInit] {
  const subject = subjectOf(route);
  // A write to an item always uses the query, where no gateway can have cut its SKU short.
  const isPlain = /^\w[\w-]*$/.test(named) && (isRead(route) || subject !== 'sku');
  const target = new URL(
    url.replace(/\/+$/, '') + pathOf(route).replace(/{\w+}/, isPlain ? named : IN_QUERY),
  );
  const query = { inventory, ...(subject && !isPlain && { [subject]: named }), ...(isRead(route) && fields) };
  // Not URLSearchParams, whose "+" for a space not every gateway reads.
  target.search = Object.entries(query)
    .flatMap(([name, value]) => [value].flat().map((each) => `${name}=${encodeURIComponent(each)}`))
    .join('&');

  const headers = new Headers(key ? { authorization: `Bearer ${key}` } : {});
  if (isRead(route)) return [target, { headers }];
  // Quoted, so that spaces at its ends survive, and as UTF-8, which a header takes byte by byte.
  const keyBytes = String.fromCharCode(...new TextEncoder().encode(idempotencyKey));
  headers.set(
    'idempotency-key',
    /^[\w-]+$/.test(keyBytes) ? keyBytes : `"${keyBytes.replace(/["\\]/g, '\\$&')}"`,
  );
  const method = methodOf(route);
  if (method === 'DELETE') return [target, { method, headers }];
  headers.set('content-type', 'application/json');
  return [target, { method, headers, body: JSON.stringify(fields) }];
}

async function attempt(
  fetcher: typeof fetch,
  [url, init]: [URL, RequestInit],
  limitMs: number,
  callerSignal?: AbortSignal,
): Promise<{ result: unknown } | Failure> {
  const stopping = new AbortController();
  const stop = (): void =>
    stopping.abort(callerSignal?.reason ?? new Error(`No answer within ${Math.ceil(limitMs)} ms`));
  const timer = setTimeout(stop, limitMs);
  callerSignal?.addEventListener('abort', stop);
  try {
    // Following a redirect would turn a write into a read.
    const response = await fetcher(url, { ...init, redirect: 'manual', signal: stopping.signal });
    const text = await response.text();
    return response.ok ? { result: JSON.parse(text) } : failureIn(response, text);
  } catch (error) {
    const changedNothing = NEVER_CONNECTED.includes(Object(Object(error).cause).code);
    return {
      error: unavailable('down', 'The service did not answer', error),
      changedNothing,
      retryAfterMs: 0,
    };
  } finally {
    clearTimeout(timer);
    callerSignal?.removeEventListener('abort', stop);
  }
}

const problemSchema = v.looseObject({
  code: v.picklist(Object.keys(STATUS_OF) as StockError['code'][]),
  detail: v.string(),
});
const problemText = v.pipe(v.string(), v.parseJson(), problemSchema);

function failureIn({ status, headers }: Response, text: string): Failure {
  const retryAfterMs =
    status >= 500 || status === 408 || status === 429 ? readRetryAfter(headers) : undefined;
  const { success, output } = v.safeParse(problemText, text);
  const isOurs =
    success && STATUS_OF[output.code] === status && headers.get('content-type')?.includes('problem+json');
  if (!isOurs) {
    return {
      error: unavailable('down', `Something other than stocklock answered ${status}`),
      changedNothing: false,
      retryAfterMs,
    };
  }
  const { type: _, title: __, status: ___, ...problem } = output;
  return { error: new StockError(problem), changedNothing: status < 500 || status === 503, retryAfterMs };
}

/** It is a number of seconds or a date. */
function readRetryAfter(headers: Headers): number {
  const text = headers.get('retry-after') ?? '0';
  return Math.max(0, /^\d+$/.test(text) ? Number(text) * 1000 : Date.parse(text) - Date.now() || 0);
}
