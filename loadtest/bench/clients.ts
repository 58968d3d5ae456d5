import { once } from 'node:events';
import { openSync, writeSync } from 'node:fs';
import { devNull } from 'node:os';
import { Writable } from 'node:stream';
import { setImmediate } from 'node:timers/promises';
import { LOOPBACK } from '../../lib/cli/ports.ts';
import { cloudWatchMetrics } from '../../lib/hosts/cloudwatch.ts';
import { newContext } from '../../lib/hosts/server.ts';
import type { HttpEvent, HttpHandler } from '../../lib/http/api.ts';
import { readKeys } from '../../lib/http/auth.ts';
import { allRoutes, functionOf } from '../../lib/http/routes.ts';
import type { Env } from '../../lib/service/settings.ts';
import { headersOf, httpClient, KEYS, type Send } from '../client.ts';
import { openContender } from '../contenders/index.ts';
import { LOCKS, type Locking, redisFor } from '../contenders/locks.ts';
import { drive, type Run } from '../driver.ts';
import {
  connect,
  INSIDE_KEY,
  isLockAlone,
  LOCK_WORKLOADS,
  WORKLOADS,
  type Workload,
  type WorkloadName,
} from './workloads.ts';

// A process that makes load. It gets a `Job`, says when it is ready, starts when told, and sends a `Result`.

export interface Job {
  contender: string;
  workload: WorkloadName;
  /** The numbers of this process's clients. */
  clients: number[];
  /** The clients of all processes. */
  instances: number;
  seconds: number;
  warmUp: number;
  env: Env;
  /** The same databases without the delay. */
  directEnv: Env;
  /** Set when the clients call one HTTP host rather than being instances themselves. */
  port?: number;
}

/** `tally` adds up what the operations returned: units sold, or for a lock alone, overlaps. */
export type Result = Run & { tally: number };

const logFd = openSync(devNull, 'w');
const logOutput = new Writable({
  decodeStrings: false,
  write: (line, _, done) => done(void writeSync(logFd, line)),
});

let lastTurn = Promise.resolve();

/**
 * Starts one request per turn of the event loop. Real instances are separate machines, where a holder
 * never reads its reply only after a hundred others have started their requests.
 */
function ownTurn(): Promise<void> {
  lastTurn = lastTurn.then(() => setImmediate());
  return lastTurn;
}

/** The whole handler stack on connections of its own, log line and metrics included, as on Lambda. */
async function lambdaInstance({ contender, env }: Job): Promise<Send> {
  const { service, build } = await openContender(contender, env, logOutput);
  const api = { ...service, keys: readKeys(KEYS, { isLocal: false }), measure: cloudWatchMetrics('bench') };
  const built = build(api);
  const handlers = new Map(allRoutes.map((route) => [route.routeKey, built[functionOf(route)]]));
  return async (call) => {
    const event: HttpEvent = {
      routeKey: call.route.routeKey,
      headers: headersOf(call),
      pathParameters: call.params,
      queryStringParameters: call.query,
      rawQueryString: call.query && String(new URLSearchParams(call.query)),
      body: JSON.stringify(call.body),
      isBase64Encoded: false,
      requestContext: { http: { sourceIp: LOOPBACK } },
    };
    await ownTurn();
    return (handlers.get(call.route.routeKey) as HttpHandler)(event, newContext('bench'));
  };
}

/** The operation returns 1 if it found more holders inside than there are permits. */
function countOverlaps({ contender, env, directEnv }: Job, permits: number): () => Promise<number> {
  const [locking, redis] = [LOCKS[contender]?.(env, permits) as Locking, redisFor(directEnv)];
  return () =>
    locking(['key'], async () => {
      const inside = await redis.incr(INSIDE_KEY);
      await redis.decr(INSIDE_KEY);
      return Number(inside > permits);
    });
}

const job: Job = JSON.parse(process.argv[2] ?? '');
const host = job.port === undefined ? undefined : httpClient(job.port, 150_000);

const workload: Workload | undefined = isLockAlone(job.workload) ? undefined : WORKLOADS[job.workload];
const timedMs: number[] = [];

/** It has run once, or has connected, so that connecting is not part of the race. */
async function warmOperation(client: number): Promise<() => Promise<void>> {
  const send = workload && (host?.send ?? (await lambdaInstance(job)));
  const operation = send
    ? () => workload.operate(send, { client, timedMs })
    : countOverlaps(job, LOCK_WORKLOADS[job.workload as keyof typeof LOCK_WORKLOADS]);
  const operate = async (): Promise<void> => {
    const units = await operation();
    tally += units;
  };
  await (send && workload.operations ? connect(send) : operate());
  return operate;
}

let tally = 0;
const clients: (() => Promise<void>)[] = [];
for (const client of job.clients) clients.push(await warmOperation(client));
process.send?.('ready');
await once(process, 'message');
const run = await drive(
  workload?.operations
    ? { clients, operations: Math.round((workload.operations * clients.length) / job.instances) }
    : { clients, seconds: job.seconds, warmUpSeconds: job.warmUp },
);
const latenciesMs = workload?.timesItself ? timedMs : run.latenciesMs;
process.send?.({ ...run, latenciesMs, tally } satisfies Result, () => process.exit());
