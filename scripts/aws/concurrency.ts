import type { Strategy } from '../../lib/stock/strategies.ts';

/** Instances, by function. */
export type Reservations = Record<string, number>;

export interface Limits {
  /** The account's concurrency that no other stack has reserved. */
  available: number;
  maxConnections?: number;
  connectionsEach: number;
}

export interface Fit {
  /** Absent when the functions share all that is available. */
  reserved?: Reservations;
  instances: number;
  limitedBy?: 'quota' | 'connections';
}

/** Lambda refuses a reservation that leaves the account less than this. */
const ALWAYS_UNRESERVED = 100;
/** With less, reserving would give the functions fewer instances than sharing does, by far. */
const WORTH_RESERVING = 50;

/** Room for a deploy, when old and new instances overlap, or for the MySQL lock while Redis is down. */
export function mysqlConnectionsEach(strategy: Strategy, store = 'mysql'): number {
  const forStore = Number(store !== 'redis');
  if (strategy === 'mysql-lock') return 2 * (forStore + 2);
  return forStore * (strategy === 'redis-lock' ? 3 : 2);
}

export const totalOf = (reservations: Reservations): number =>
  Object.values(reservations).reduce((sum, count) => sum + count, 0);

/** Scales the wanted reservations down, in proportion, until the account and the database can carry them. */
export function fitConcurrency(
  wanted: Reservations,
  { available, maxConnections, connectionsEach }: Limits,
): Fit {
  const reservable = available - ALWAYS_UNRESERVED;
  const isShared = reservable < Math.min(WORTH_RESERVING, totalOf(wanted));
  const functions = Object.keys(wanted).length;
  const fewest = isShared ? available : functions;
  const connectable = Math.floor((maxConnections ?? Number.POSITIVE_INFINITY) / connectionsEach);
  if (connectable < fewest) {
    throw new Error(
      `${fewest} instances need ${fewest * connectionsEach} MySQL connections, and the database allows ${maxConnections}. Use a larger database${isShared ? ", or raise Lambda's quota so that instances can be limited" : ''}`,
    );
  }
  if (isShared) return { instances: available, limitedBy: 'quota' };

  const room = Math.min(reservable, connectable);
  if (totalOf(wanted) <= room) return { reserved: wanted, instances: totalOf(wanted) };
  const share = (room - functions) / (totalOf(wanted) - functions);
  const reserved = Object.fromEntries(
    Object.entries(wanted).map(([name, count]) => [name, 1 + Math.floor((count - 1) * share)]),
  );
  return { reserved, instances: totalOf(reserved), limitedBy: room === reservable ? 'quota' : 'connections' };
}

/** CloudFormation updates functions in any order, so a rise could come before the fall that makes room for it. */
export function toLowerFirst(current: Reservations, { reserved = {} }: Fit, available: number): Reservations {
  const changes = Object.entries(reserved).map(([name, count]) => ({
    name,
    count,
    before: current[name] ?? 0,
  }));
  const peak = changes.reduce((sum, { count, before }) => sum + Math.max(count, before), 0);
  if (peak <= available - ALWAYS_UNRESERVED) return {};
  return Object.fromEntries(
    changes.flatMap(({ name, count, before }) => (count < before ? [[name, count]] : [])),
  );
}
