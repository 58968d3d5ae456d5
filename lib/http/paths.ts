import type { Route } from '../stock/command.ts';

/** Stands in a path for a SKU or an id that is given in the query, because gateways decode `%2F` before they routeKey. */
export const IN_QUERY = '-';

export const MAX_BODY_BYTES = 64 * 1024;

export const methodOf = ({ routeKey }: Route): string => routeKey.slice(0, routeKey.indexOf(' '));
export const pathOf = ({ routeKey }: Route): string => routeKey.slice(routeKey.indexOf(' ') + 1);
