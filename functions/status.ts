import type { Api, Endpoint } from '../lib/http/api.ts';
import { endpoint } from '../lib/http/endpoint.ts';
import { openApiDocument } from '../lib/http/openapi.ts';
import { ProblemError } from '../lib/http/problems.ts';
import { routes } from '../lib/http/routes.ts';
import { locksOf } from '../lib/stock/locks.ts';

export default (api: Api): Endpoint[] => {
  const document = openApiDocument();
  return [
    endpoint(api, routes.openApi, async () => ({ value: document })),

    endpoint(api, routes.listLocks, async ({ params }) => ({
      value: { locks: await locksOf(api.lockBackends, params.inventory) },
    })),

    endpoint(api, routes.health, async () => {
      const health = await api.health();
      if (health.status !== 'failing') return { value: health };
      const detail = Object.entries(health.databases).map(([name, condition]) => `${name} is ${condition}`);
      throw new ProblemError('unavailable', detail.join(', '), { databases: health.databases });
    }),
  ];
};
