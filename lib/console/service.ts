import { createClient, type Stock } from '../http/client.ts';
import type { HealthReport, LockInUse } from '../http/status.ts';

/** One inventory of the service that sent this page. */
export interface Service {
  stock: Stock;
  locks(): Promise<LockInUse[]>;
  /** Rejects, with the cause, when sales fail. */
  health(): Promise<HealthReport>;
}

/** Short, so that trouble shows soon. */
const DEADLINE_MS = 4000;

export function openService(key: string, inventory: string): Service {
  const url = location.origin + location.pathname.replace(/\/console\/?$/, '');

  async function get<Result>(path: string): Promise<Result> {
    const response = await fetch(`${url}${path}?inventory=${encodeURIComponent(inventory)}`, {
      headers: key ? { authorization: `Bearer ${key}` } : {},
      signal: AbortSignal.timeout(2 * DEADLINE_MS),
    }).catch(() => undefined);
    const body = await response?.json().catch(() => undefined);
    if (response?.ok) return body;
    throw new Error(body?.detail ?? 'The service did not answer');
  }

  return {
    stock: createClient({ url, key, inventory, deadlineMs: DEADLINE_MS }),
    locks: async () => (await get<{ locks: LockInUse[] }>('/locks')).locks,
    health: () => get('/health'),
  };
}
