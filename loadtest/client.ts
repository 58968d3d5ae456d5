import { Pool } from 'undici';
import { LOOPBACK } from '../lib/cli/ports.ts';
import type { HttpResponse } from '../lib/http/api.ts';
import { methodOf, pathOf } from '../lib/http/paths.ts';
import type { Route } from '../lib/stock/command.ts';
import { deduct } from '../lib/stock/commands/index.ts';
import type { Line } from '../lib/stock/records.ts';

export interface Call {
  route: Route;
  params?: Record<string, string>;
  query?: Record<string, string>;
  body?: unknown;
  idempotencyKey?: string;
}

export type Send = (call: Call) => Promise<HttpResponse>;

/** For instances that this process starts on loopback. */
export const KEYS = {
  STOCKLOCK_ADMIN_KEY: 'loadtest-admin-key-0123456789abcdef',
  STOCKLOCK_CHECKOUT_KEY: 'loadtest-checkout-key-0123456789abcdef',
  STOCKLOCK_READ_KEY: 'loadtest-read-key-0123456789abcdef',
};

export const headersOf = ({ idempotencyKey }: Call): Record<string, string> => ({
  authorization: `Bearer ${KEYS.STOCKLOCK_ADMIN_KEY}`,
  ...(idempotencyKey && { 'idempotency-key': idempotencyKey }),
});

export const order = (lines: Line[], idempotencyKey?: string): Call => ({
  route: deduct,
  body: { lines },
  idempotencyKey,
});

export function httpClient(
  port: number,
  timeoutMs = 30_000,
  connections?: number,
): { send: Send; close(): Promise<void> } {
  const pool = new Pool(`http://${LOOPBACK}:${port}`, { headersTimeout: timeoutMs, connections });
  return {
    async send(call) {
      const { route, params = {}, query, body } = call;
      const path = pathOf(route).replace(/{(\w+)}/g, (_, name: string) =>
        encodeURIComponent(params[name] ?? ''),
      );
      const response = await pool.request({
        method: methodOf(route),
        path,
        query,
        headers: headersOf(call),
        body: JSON.stringify(body),
      });
      return {
        statusCode: response.statusCode,
        headers: response.headers as HttpResponse['headers'],
        body: await response.body.text(),
      };
    },
    close: () => pool.destroy(),
  };
}
