import { setTimeout as sleep } from 'node:timers/promises';
import { createConnection } from 'mysql2/promise';
import { serverBinaries } from '../lib/local/binaries.ts';
import { run } from '../lib/local/process.ts';
import type { LocalServer } from '../lib/local/servers.ts';
import type { Lab } from './lab.ts';
import { NetworkLink } from './proxy.ts';

const ON_PRIMARY = ['master-enabled', 'master-wait-point=AFTER_SYNC', 'master-timeout=600000'];
const MAX_CHECKS = 600;

/** Replication is set up in MariaDB's syntax. */
export async function canReplicate(): Promise<boolean> {
  const { mysqlServer, env } = await serverBinaries();
  return (await run(mysqlServer, ['--version'], { env })).stdout.includes('MariaDB');
}

/** A primary that acknowledges a commit only once its replica, `delayMs` away, has it. */
export async function startReplicated(
  lab: Lab,
  delayMs = 0,
  args: string[] = [],
): Promise<Record<'primary' | 'replica', LocalServer>> {
  if (!(await canReplicate())) throw new Error('A replica needs MariaDB');
  const semiSync = ON_PRIMARY.map((option) => `--rpl-semi-sync-${option}`);
  const primary = await lab.mysql({ args: ['--server-id=1', ...semiSync, ...args] });
  const { password } = new URL(primary.url);
  const replica = await lab.mysql({ password, args: ['--server-id=2', '--rpl-semi-sync-slave-enabled'] });
  const { link, url } = await NetworkLink.inFrontOf(primary.url);
  lab.onClose(() => link.close());
  link.delayMs = delayMs;

  const [onPrimary, onReplica] = await Promise.all([
    createConnection(primary.url),
    createConnection(replica.url),
  ]);
  try {
    await onReplica.query(`CHANGE MASTER TO master_host = '127.0.0.1', master_port = ${new URL(url).port},
      master_user = 'stocklock', master_password = '${password}'`);
    await onReplica.query('START SLAVE');
    for (let checks = 0; checks < MAX_CHECKS; checks++) {
      const [rows] = await onPrimary.query(
        "SHOW STATUS WHERE Variable_name = 'Rpl_semi_sync_master_clients' AND Value = 1",
      );
      if ((rows as unknown[]).length > 0) return { primary, replica };
      await sleep(50);
    }
    throw new Error('The replica did not connect');
  } finally {
    await Promise.all([onPrimary.end(), onReplica.end()]);
  }
}
