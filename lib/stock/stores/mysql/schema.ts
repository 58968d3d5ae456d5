import type { Schema } from '../../../db/migrations.ts';
import { COMMIT } from './commit.ts';
import { migrations } from './migrations.ts';

function assertServer(version: string): void {
  const oldest = version.includes('MariaDB') ? '10.6' : '8.0.23';
  if (
    version.localeCompare(oldest, 'en', { numeric: true }) >= 0 &&
    !/TiDB|Vitess|PlanetScale/i.test(version)
  )
    return;
  throw new Error(
    `stocklock needs the stored procedures of MySQL 8.0.23, MariaDB 10.6 or later, and this server is ${version}`,
  );
}

export const stockSchema: Schema = {
  component: 'stock',
  migrations,
  procedures: [COMMIT],
  assertServer,
  disposableTables: [],
};
