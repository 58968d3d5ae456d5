import { isRead } from '../stock/command.ts';
import { refusal, type StockError } from '../stock/errors.ts';
import { type NamedRoute, stockRoutes } from '../stock/interface.ts';
import type { Middleware } from './api.ts';
import { pathOf } from './paths.ts';
import { statusRoutes } from './status.ts';

export const HTTP_FUNCTIONS = ['deduct-stock', 'holds', 'orders', 'items', 'reads', 'status'] as const;
export type HttpFunction = (typeof HTTP_FUNCTIONS)[number];

export const allRoutes: NamedRoute[] = [...stockRoutes, ...statusRoutes];

/** A write goes to the function that its path starts with. Reads go apart, so that they use up no writer's instances. */
export function functionOf(route: NamedRoute): HttpFunction {
  if (!stockRoutes.includes(route)) return 'status';
  return isRead(route)
    ? 'reads'
    : (HTTP_FUNCTIONS.find((name) => pathOf(route).split('/')[1] === name) ?? 'items');
}

export const routesOf = (name: HttpFunction): NamedRoute[] =>
  allRoutes.filter((route) => functionOf(route) === name);

export const unknownRoute = (): StockError =>
  refusal('unknown-route', 'No route has this path; GET /openapi.json lists them');

/** Picks the one of `routes` that the gateway has matched. */
export function matchRoute(routes: NamedRoute[]): Middleware {
  const byKey = new Map(routes.map((each): [string, NamedRoute] => [each.routeKey, each]));
  return {
    name: 'matchRoute',
    before({ event, internal }) {
      const found = byKey.get(event.routeKey);
      if (!found) throw unknownRoute();
      internal.route = found;
    },
  };
}
