import type { Schema } from '../../../db/migrations.ts';
import { COMMIT } from './commit.ts';
import { migrations } from './migrations.ts';

export const stockSchema: Schema = {
  component: 'stock',
  migrations,
  procedures: [COMMIT],
  disposableTables: [],
};
