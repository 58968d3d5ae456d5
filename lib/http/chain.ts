import type { Query } from '../stock/command.ts';
import type { Engine } from '../stock/engine.ts';
import { invalid } from '../stock/errors.ts';
import type { NamedRoute } from '../stock/interface.ts';
import type { Outcome } from '../stock/stores/store.ts';
import type { Api, ApiCall, Middleware } from './api.ts';
import { functionOf } from './routes.ts';
import type { StatusRoute } from './status.ts';

// The parts from which each file in functions/ makes its middy chain.

export { authorize } from './auth.ts';
export { observe } from './observe.ts';
export { parseCall } from './parse-call.ts';
export { respond } from './respond.ts';
export { matchRoute, routesOf } from './routes.ts';

/** Leaves time to send the 504 that names the idempotency key before Lambda ends the invocation. */
export const ANSWER_IN_TIME = { timeoutEarlyInMillis: 100 };

export const prepare = (stock: Engine): Middleware => ({
  name: 'prepare',
  before: ({ internal }) => stock.prepare(internal.call as ApiCall),
});

/** `/items/cap%3Fblue` arrives as `/items/cap`, so while both items exist that path could mean either. */
export const refuseCutSku = (stock: Engine, { mayCutPaths }: Pick<Api, 'mayCutPaths'>): Middleware => ({
  name: 'refuseCutSku',
  async before({ internal: { call, endOfPath } }) {
    if (!mayCutPaths || !call || !endOfPath) return;
    const [longer] = await stock.reader(call.inventory).itemsAfter('', 1, `${endOfPath}?`);
    if (longer)
      throw invalid(
        'sku',
        `could also mean ${JSON.stringify(longer.sku)}, because the gateway cuts a path at "?". Name it as /items/-?sku=`,
      );
  },
});

/** The handler of a route that only reads, and so takes no lock. */
export const answerRead =
  (api: Api) =>
  async ({ route, inventory, input }: ApiCall): Promise<Outcome> => ({
    value: await (functionOf(route) === 'status'
      ? (route as StatusRoute).answer(api, { inventory })
      : (route as NamedRoute & Query<object>).answer(api.stock.reader(inventory), input)),
  });
