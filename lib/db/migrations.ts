import { isMissingSchema, type MysqlPool, Session } from './mysql.ts';

export interface Schema {
  component: string;
  /**
   * Migration n is `migrations[n - 1]`. Released ones never change. DDL cannot be rolled back, so each
   * statement must be safe to run again after an interruption.
   */
  migrations: string[][];
}

const MIGRATION_TIMEOUT_MS = 120_000;
const ONE_MIGRATOR = "GET_LOCK(CONCAT('stocklock-migrate-', CRC32(DATABASE())), 100)";

const CREATE_HISTORY = `
  CREATE TABLE IF NOT EXISTS stocklock_migrations (
    component VARCHAR(32) CHARACTER SET ascii NOT NULL,
    version INT NOT NULL,
    applied_at DATETIME NOT NULL,
    PRIMARY KEY (component, version)
  ) ENGINE = InnoDB`;

/** Applies what is missing and returns how many migrations that was. Safe from many processes at once. */
export async function migrate(pool: MysqlPool, schema: Schema): Promise<number> {
  // A procedure keeps the SQL mode that it was created under.
  const session = new Session(pool, ["SET autocommit = 1, sql_mode = 'STRICT_ALL_TABLES'"]);
  const query = <Result>(sql: string): Promise<Result> => session.query(sql, MIGRATION_TIMEOUT_MS);
  try {
    const [[isMigrator]] = await query<[[number]]>(`SELECT ${ONE_MIGRATOR}`);
    if (isMigrator !== 1) throw new Error('Another process is still migrating this database');
    await query(CREATE_HISTORY);
    const version = await appliedVersion(session, schema);
    const pending = schema.migrations.slice(version);
    for (const [index, statements] of pending.entries()) {
      for (const statement of statements) await query(statement);
      await query(
        `INSERT INTO stocklock_migrations VALUES ('${schema.component}', ${version + index + 1}, UTC_TIMESTAMP())`,
      );
    }
    return pending.length;
  } finally {
    session.close();
  }
}

export async function isCurrent(session: Session, schema: Schema): Promise<boolean> {
  return (await appliedVersion(session, schema)) >= schema.migrations.length;
}

async function appliedVersion(session: Session, { component }: Schema): Promise<number> {
  try {
    const [[version]] = await session.query<[[number | null]]>(
      `SELECT MAX(version) FROM stocklock_migrations WHERE component = '${component}'`,
    );
    return version ?? 0;
  } catch (error) {
    if (isMissingSchema(error)) return 0;
    throw error;
  }
}

/** Procedures carry a version in their name, so that two releases can share a database during a deploy. */
export const procedure = (name: string, definition: string): string[] => [
  `DROP PROCEDURE IF EXISTS ${name}`,
  `CREATE PROCEDURE ${name} ${definition}`,
];
