import type { HttpResponse } from '../lib/http/api.ts';

/** GET /console. The page is the same for everybody, and gets its data from the API with the operator's key. */
export async function handler(): Promise<HttpResponse> {
  // Imported on demand, so that `serve` holds the page only once somebody has opened it.
  const { html, contentSecurityPolicy } = await import('#console-page');
  return {
    statusCode: 200,
    headers: {
      'content-type': 'text/html; charset=utf-8',
      'content-security-policy': contentSecurityPolicy,
      'cache-control': 'no-cache',
      'referrer-policy': 'no-referrer',
      'x-content-type-options': 'nosniff',
    },
    body: html,
  };
}
