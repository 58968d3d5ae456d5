import type { Route } from '../stock/command.ts';

/** Stands in a path for a SKU or an id that is given in the query, because gateways decode `%2F` before they route. */
export const IN_QUERY = '-';

export const MAX_BODY_BYTES = 64 * 1024;

export const methodOf = ({ route }: Route): string => route.slice(0, route.indexOf(' '));
export const pathOf = ({ route }: Route): string => route.slice(route.indexOf(' ') + 1);
