import FindMyWay from 'find-my-way';
import { invalid, refusal, type StockError } from '../stock/errors.ts';
import type { NamedRoute } from '../stock/interface.ts';
import type { HttpEvent, Middleware } from './api.ts';
import { methodOf, pathOf, type Routed } from './paths.ts';
import { unknownRoute } from './routes.ts';

const METHODS = ['DELETE', 'GET', 'HEAD', 'PATCH', 'POST', 'PUT'];

type Match = Pick<HttpEvent, 'routeKey' | 'pathParameters'>;

/** Matches a method and a path as a gateway would, with HEAD for every GET. */
export class Router {
  readonly #router = FindMyWay({ maxParamLength: 16_384, ignoreTrailingSlash: true });

  constructor(routes: Routed[]) {
    for (const route of routes) {
      const methods = methodOf(route) === 'GET' ? ['GET', 'HEAD'] : [methodOf(route)];
      this.#router.on(
        methods as FindMyWay.HTTPMethod[],
        pathOf(route).replace(/{(\w+)}/g, ':$1'),
        () => {},
        route,
      );
    }
  }

  find(method: string, path: string): Match | undefined {
    const found = isAscii(path) && this.#router.find(method as FindMyWay.HTTPMethod, path);
    return found ? { routeKey: found.store.routeKey, pathParameters: found.params } : undefined;
  }

  /** Why nothing was found. */
  refusalFor(path: string): StockError {
    if (!isAscii(path) || !isDecodable(path)) return invalid('path', 'is not percent-encoded UTF-8');
    const allow = METHODS.filter((method) => this.find(method, path)).join(', ');
    return allow ? refusal('method-not-allowed', `This path takes ${allow}`, { allow }) : unknownRoute();
  }
}

/** For what the gateway could not match: finds the route of a HEAD request, or says what is wrong. */
export function rerouteDefault(routes: NamedRoute[]): Middleware {
  const router = new Router(routes);
  return {
    name: 'rerouteDefault',
    before(request) {
      const { routeKey, rawPath = '', requestContext } = request.event;
      if (routes.some((each) => each.routeKey === routeKey)) return;
      const match = requestContext.http.method === 'HEAD' && router.find('HEAD', rawPath);
      if (!match) throw router.refusalFor(rawPath);
      request.event = { ...request.event, ...match };
    },
  };
}

const isAscii = (path: string): boolean => !/[^ -~]/.test(path);

function isDecodable(path: string): boolean {
  try {
    return typeof decodeURIComponent(path) === 'string';
  } catch {
    return false;
  }
}
