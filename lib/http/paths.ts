import * as v from 'valibot';
import type { Route } from '../stock/command.ts';

/** Stands in a path for a SKU or an id that is given in the query, because gateways decode `%2F` before they route. */
export const IN_QUERY = '-';

const URL_MESSAGE = 'must be an http or https address';
export const serviceUrl = v.pipe(
  v.string(),
  v.url(URL_MESSAGE),
  v.regex(/^https?:\/\/[^@?#]+$/i, URL_MESSAGE),
);

export const MAX_BODY_BYTES = 64 * 1024;

export type Routed = Pick<Route, 'routeKey'>;

export const methodOf = ({ routeKey }: Routed): string => routeKey.slice(0, routeKey.indexOf(' '));
export const pathOf = ({ routeKey }: Routed): string => routeKey.slice(routeKey.indexOf(' ') + 1);
