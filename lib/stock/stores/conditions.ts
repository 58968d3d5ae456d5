import { errorNumber, READ_ONLY_ERRORS } from '../../db/mysql.ts';
import { refusalOf } from '../../db/redis.ts';
import { type Condition, StockError, unavailable } from '../errors.ts';

export const SCHEMA_BEHIND = 'The MySQL schema is missing or behind; run `stocklock migrate`';

/** MySQL's error numbers and Redis's error words, with what a caller is told. None of them leaves anything written. */
const KNOWN: [(number | string)[], Condition, string][] = [
  [[1146, 1305], 'schema-behind', SCHEMA_BEHIND],
  [READ_ONLY_ERRORS, 'read-only', 'The MySQL server is read-only'],
  [[1205, 1223, 3572], 'locked', 'Another session has locked the MySQL tables'],
  [[1021, 1114], 'full', 'A MySQL table or its disk is full'],
  [[1040, 1203, 1226], 'down', 'The MySQL server has no free connection'],
  [[1044, 1045, 1142, 1370], 'down', 'The MySQL user was denied access'],
  [['READONLY'], 'read-only', 'The Redis server is read-only'],
  [['OOM'], 'full', 'The Redis server is full'],
  [['MISCONF'], 'full', 'The Redis server cannot write to its disk'],
  [['NOREPLICAS', 'LOADING', 'MASTERDOWN', 'CLUSTERDOWN'], 'down', 'The Redis server is not ready'],
];

/** The failure that a database's error, or one of its causes, is known to mean. */
export function knownFailure(error: unknown): StockError | undefined {
  if (error instanceof StockError) return error;
  if (!(error instanceof Error)) return undefined;
  const sign = errorNumber(error) || refusalOf(error) || 0;
  const known = KNOWN.find(([signs]) => signs.includes(sign));
  return known ? unavailable(known[1], known[2], error) : knownFailure(error.cause);
}

/** For an error that certainly wrote nothing. */
export const failureOf = (error: unknown): StockError =>
  knownFailure(error) ?? unavailable('down', 'A database is unavailable', error);

export const unsafe = (server: string, fix: string): StockError =>
  unavailable(
    'unsafe',
    `This ${server} could lose orders that it has acknowledged. ${fix}, or add persistence=provider to its URL if its provider keeps the data`,
  );
