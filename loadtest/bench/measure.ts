import { fork } from 'node:child_process';
import { once } from 'node:events';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { createConnection } from 'mysql2/promise';
import type { Env } from '../../lib/service/settings.ts';
import { discrepancies, stockUp } from '../books.ts';
import { CONTENDERS } from '../contenders/index.ts';
import { type Timing, timingOf } from '../driver.ts';
import { Lab } from '../lab.ts';
import { NetworkLink } from '../proxy.ts';
import { startReplicated } from '../replica.ts';
import type { Job, Result } from './clients.ts';
import { inventoriesOf, isLockAlone, WORKLOADS, type Workload, type WorkloadName } from './workloads.ts';

export const INTERFACES = ['lambda', 'serve', 'offline'] as const;
/** A function under serverless-offline that only returns 201. */
export const NOTHING = 'nothing';

export interface Conditions {
  workload: WorkloadName;
  instances: number;
  delayMs: number;
  seconds: number;
  /** In seconds. */
  warmUp: number;
  /** MySQL has a semi-synchronous replica, as far away as the instances are. */
  replica?: boolean;
  via: (typeof INTERFACES)[number];
}

export interface Measurement extends Timing {
  contender: string;
  /** Null for the function that does nothing, which has no totals. */
  exact: boolean | null;
  /** For a workload of so many operations, how long they took. */
  seconds?: number;
}

/** One contender under one set of conditions, on databases that nothing else has used. */
export function measure(contender: string, conditions: Conditions): Promise<Measurement> {
  return Lab.run(async (lab) => {
    const { env: settings, rowsFor, setUp, finish, mysqlArgs: args } = CONTENDERS[contender] ?? {};
    const mysql = conditions.replica
      ? (await startReplicated(lab, conditions.delayMs, args)).primary
      : await lab.mysql({ args });
    const direct = {
      STOCKLOCK_MYSQL_URL: mysql.url,
      // A Redis that only holds locks keeps nothing on disk, for every contender alike.
      STOCKLOCK_REDIS_URL: (
        await lab.redis({ args: settings?.STOCKLOCK_STORE ? [] : ['--appendonly', 'no'] })
      ).url,
    };
    const workload: Omit<Workload, 'operate'> = isLockAlone(conditions.workload)
      ? { items: [] }
      : WORKLOADS[conditions.workload];
    const service = await lab.service({ ...direct, ...settings });
    const rows = workload.items.flatMap((item) => rowsFor?.(item) ?? item);
    for (const inventory of inventoriesOf(workload)) await stockUp(service, inventory, rows);
    await runStatements(mysql.url, setUp?.(rows) ?? []);

    const env = { ...(await delayed(lab, direct, conditions.delayMs)), ...settings };
    const port = await startHost(lab, contender, conditions, env);
    const results = await runClients(
      lab,
      { ...conditions, contender, env, directEnv: direct, port },
      conditions.instances,
    );
    const timing = timingOf(results);
    const tally = results.reduce((sum, result) => sum + result.tally, 0);
    if (contender === NOTHING) return { contender, ...timing, exact: null };
    if (isLockAlone(conditions.workload)) return { contender, ...timing, exact: tally === 0 };
    if (finish) await runStatements(mysql.url, [finish]);
    const problems = await discrepancies(service, inventoriesOf(workload), tally);
    const { operations, sells = tally } = workload;
    if (tally !== sells) problems.push(`${tally} units were sold instead of ${sells}`);
    for (const problem of problems.slice(0, 5)) console.error(`${contender}: ${problem}`);
    const seconds = operations && Math.max(...results.map((result) => result.seconds));
    const total = seconds
      ? { perSecond: Math.round((operations as number) / seconds), seconds: Number(seconds.toFixed(1)) }
      : {};
    return { contender, ...timing, ...total, exact: problems.length === 0 };
  });
}

async function runStatements(url: string, statements: string[]): Promise<void> {
  const connection = await createConnection(url);
  for (const statement of statements) await connection.query(statement);
  await connection.end();
}

async function delayed(lab: Lab, urls: Record<string, string>, delayMs: number): Promise<Env> {
  if (delayMs === 0) return urls;
  const env: Env = {};
  for (const [name, direct] of Object.entries(urls)) {
    const { link, url } = await NetworkLink.inFrontOf(direct);
    lab.onClose(() => link.close());
    link.delayMs = delayMs;
    env[name] = url;
  }
  return env;
}

async function startHost(
  lab: Lab,
  contender: string,
  { via }: Conditions,
  env: Env,
): Promise<number | undefined> {
  if (via === 'lambda') return undefined;
  if (via === 'serve') return (await lab.serve(env, contender)).port;
  return (await lab.offline(env, contender === NOTHING ? join(import.meta.dirname, 'nothing') : undefined))
    .port;
}

/** Instances are spread over one process per core. The HTTP clients of a host need only one. */
async function runClients(lab: Lab, job: Omit<Job, 'clients'>, count: number): Promise<Result[]> {
  const processes = job.port === undefined ? Math.min(count, availableParallelism()) : 1;
  const children = Array.from({ length: processes }, (_, index) => {
    const clients = [...Array(count).keys()].filter((client) => client % processes === index);
    const child = fork(join(import.meta.dirname, 'clients.ts'), [JSON.stringify({ ...job, clients })]);
    lab.onClose(() => child.kill());
    return child;
  });
  const messages = (): Promise<Result[]> =>
    Promise.all(
      children.map(async (child) => {
        const failed = once(child, 'close').then(() => Promise.reject(new Error(`${job.contender} failed`)));
        const [message] = await Promise.race([once(child, 'message'), failed]);
        return message;
      }),
    );
  await messages();
  for (const child of children) child.send('start');
  return messages();
}
