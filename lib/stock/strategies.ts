export const STORES = ['mysql', 'redis'] as const;
export const STRATEGIES = ['redis-lock', 'mysql-lock', 'optimistic', 'pessimistic'] as const;

export type StoreName = (typeof STORES)[number];
export type Strategy = (typeof STRATEGIES)[number];

export const defaultStrategy = (hasRedis: boolean): Strategy => (hasRedis ? 'redis-lock' : 'mysql-lock');

export const isUsed = (database: StoreName, store: StoreName, strategy: Strategy): boolean =>
  store === database || strategy === `${database}-lock`;
