import { createHash } from 'node:crypto';
import { borrow, discard, errorNumber, isMissingSchema, type Mysql2Pool, poolLike, query } from './mysql.ts';

export interface Procedure {
  /** It ends in a version, which changes when an older release could no longer call it. */
  name: string;
  parameters: string;
  body: string;
}

export interface Schema {
  component: string;
  /**
   * Migration n is `migrations[n - 1]`. Released ones never change. DDL cannot be rolled back, so each
   * statement must be safe to run again after an interruption.
   */
  migrations: string[][];
  /** Code rather than history: `migrate` makes the database's match these. */
  procedures: Procedure[];
  /** Tables that a backup may leave out. When one is missing, the migrations run again. */
  disposableTables: string[];
  /** Throws if it cannot work on a server with this `VERSION()`. */
  assertServer?(version: string): void;
}

export type Run = <Result>(sql: string) => Promise<Result>;

const MIGRATION_TIMEOUT_MS = 600_000;
const ONE_MIGRATOR = "GET_LOCK(CONCAT('stocklock-migrate-', CRC32(DATABASE())), 100)";
/** A column, a key or a constraint has been added or dropped already. MySQL has no IF EXISTS for them. */
const ALREADY_DONE = [1054, 1060, 1061, 1091, 1826, 3822];

const CREATE_HISTORY = `
  CREATE TABLE IF NOT EXISTS stocklock_migrations (
    component VARCHAR(32) CHARACTER SET ascii NOT NULL,
    version INT NOT NULL,
    applied_at DATETIME NOT NULL,
    PRIMARY KEY (component, version)
  ) ENGINE = InnoDB`;

const LIST_OBJECTS = `
  SELECT CAST(CONCAT(routine_name, ' ', routine_comment) AS BINARY)
    FROM information_schema.routines WHERE routine_schema = DATABASE()
  UNION ALL
  SELECT CAST(table_name AS BINARY)
    FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name LIKE 'stocklock%'`;

const digestOf = ({ parameters, body }: Procedure): string =>
  createHash('sha256').update(`${parameters} ${body}`).digest('hex').slice(0, 16);

async function inspect(
  run: Run,
  schema: Schema,
): Promise<{ recorded: number; version: number; outdated: Procedure[] }> {
  const objects = new Set((await run<[string][]>(LIST_OBJECTS)).flat());
  const [[version]] = await run<[[number | null]]>(
    `SELECT MAX(version) FROM stocklock_migrations WHERE component = '${schema.component}'`,
  ).catch((error: unknown): [[null]] | Promise<never> =>
    isMissingSchema(error) ? [[null]] : Promise.reject(error),
  );
  return {
    recorded: version ?? 0,
    version: schema.disposableTables.every((table) => objects.has(table)) ? (version ?? 0) : 0,
    outdated: schema.procedures.filter(
      (procedure) => !objects.has(`${procedure.name} ${digestOf(procedure)}`),
    ),
  };
}

export async function isCurrent(run: Run, schema: Schema): Promise<boolean> {
  const { version, outdated } = await inspect(run, schema);
  // A later release has its own procedures, and has removed those of ours that it cannot live with.
  return (
    version > schema.migrations.length || (version === schema.migrations.length && outdated.length === 0)
  );
}

/** Returns how many migrations it applied, or 1 if it only mended what was missing. Safe from many processes at once. */
export async function migrate(pool: Mysql2Pool, schema: Schema): Promise<number> {
  const connection = await borrow(poolLike(pool));
  const run: Run = (sql) => query(connection, sql, MIGRATION_TIMEOUT_MS);
  try {
    // A procedure keeps the SQL mode that it was created under.
    await run("SET autocommit = 1, sql_mode = 'STRICT_ALL_TABLES'");
    const [[serverVersion]] = await run<[[string]]>('SELECT CAST(VERSION() AS BINARY)');
    schema.assertServer?.(serverVersion);
    const [[isMigrator]] = await run<[[number]]>(`SELECT ${ONE_MIGRATOR}`);
    if (isMigrator !== 1) throw new Error('Another process is still migrating this database');
    await run(CREATE_HISTORY);
    const { recorded, version, outdated } = await inspect(run, schema);
    if (recorded > schema.migrations.length) return 0;
    const pending = schema.migrations.slice(version);
    for (const [index, statements] of pending.entries()) {
      for (const statement of statements) {
        await run(statement).catch(
          (error: unknown) => ALREADY_DONE.includes(errorNumber(error)) || Promise.reject(error),
        );
      }
      await run(
        `REPLACE INTO stocklock_migrations VALUES ('${schema.component}', ${version + index + 1}, UTC_TIMESTAMP())`,
      );
    }
    for (const procedure of outdated) {
      const { name, parameters, body } = procedure;
      await run(`DROP PROCEDURE IF EXISTS ${name}`);
      await run(
        `CREATE PROCEDURE ${name} (${parameters}) COMMENT '${digestOf(procedure)}' SQL SECURITY INVOKER ${body}`,
      );
    }
    return schema.migrations.length - recorded || Math.sign(pending.length + outdated.length);
  } finally {
    discard(connection);
  }
}
