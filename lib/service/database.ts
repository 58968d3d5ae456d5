import type { LockBackend } from '../lock/backend.ts';
import type { StockStore } from '../stock/store.ts';
import type { DatabaseUrl } from './settings.ts';

export type Condition = 'ok' | 'down' | 'schema-behind' | 'unsafe';

/** What MySQL and Redis each offer the service. Nothing connects before it is used. */
export interface Database {
  locks: LockBackend;
  store: StockStore;
  check(): Promise<Condition>;
  migrate?(): Promise<number>;
  close(): void;
}

export const identityOf = ({ scheme, addresses, path }: DatabaseUrl): string =>
  JSON.stringify([scheme, addresses, path]);
