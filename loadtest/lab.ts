import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { LOOPBACK } from '../lib/cli/ports.ts';
import { Daemon, type Program } from '../lib/local/process.ts';
import {
  freePort,
  type LocalServer,
  type ServerOptions,
  startMysql,
  startRedis,
} from '../lib/local/servers.ts';
import { openService, type Service } from '../lib/service/service.ts';
import { type Env, readSettings } from '../lib/service/settings.ts';
import { ROOT } from '../scripts/bundle.ts';
import { offlineProgram, probeHost } from '../scripts/offline.ts';
import { KEYS } from './client.ts';

/** It halves the time that each process takes to start. */
const { NODE_COMPILE_CACHE } = process.env;

export interface Instance {
  port: number;
  daemon: Daemon;
  logFile: string;
}

/** Throwaway servers and instances in a temporary folder. Closing it ends them all and deletes their data. */
export class Lab {
  readonly folder: string;
  readonly #cleanUps: (() => unknown)[] = [];
  #paths = 0;

  private constructor(folder: string) {
    this.folder = folder;
  }

  static async open(): Promise<Lab> {
    return new Lab(await mkdtemp(join(tmpdir(), 'stocklock-')));
  }

  static async run<Result>(work: (lab: Lab) => Promise<Result>): Promise<Result> {
    const lab = await Lab.open();
    const onInterrupt = (): unknown => lab.close().then(() => process.exit(130));
    process.on('SIGINT', onInterrupt);
    try {
      return await work(lab);
    } finally {
      await lab.close();
      process.off('SIGINT', onInterrupt);
    }
  }

  onClose(cleanUp: () => unknown): void {
    this.#cleanUps.unshift(cleanUp);
  }

  path(name: string): string {
    return join(this.folder, `${++this.#paths}-${name}`);
  }

  async mysql(options?: ServerOptions): Promise<LocalServer> {
    return this.#own(await startMysql(this.path('mysql'), options));
  }

  async redis(options?: ServerOptions): Promise<LocalServer> {
    return this.#own(await startRedis(this.path('redis'), options));
  }

  /** A service in this process, with its schema in place. */
  async service(env: Env): Promise<Service> {
    const service = await openService(readSettings({ STOCKLOCK_LOG_LEVEL: 'silent', ...env }));
    this.onClose(service.close);
    await service.migrate();
    return service;
  }

  /** A separate process that runs `stocklock serve`, or its host around one of loadtest/contenders. */
  async serve(env: Env, contender?: string, cli: string = join(ROOT, 'lib/cli/main.ts')): Promise<Instance> {
    const port = await freePort();
    return this.#start(port, {
      command: process.execPath,
      args: contender
        ? [join(import.meta.dirname, 'contenders/host.ts'), contender]
        : [cli, 'serve', '--host', LOOPBACK],
      env: { NODE_COMPILE_CACHE, ...KEYS, ...env, PORT: String(port) },
      probe: () => probeHost(port),
    });
  }

  /** A separate process that runs serverless-offline. */
  async offline(env: Env, cwd?: string): Promise<Instance & { lambdaPort: number }> {
    const [port, lambdaPort] = [await freePort(), await freePort()];
    const program = offlineProgram(
      { NODE_COMPILE_CACHE, PATH: process.env.PATH, HOME: this.folder, TMPDIR: this.folder, ...KEYS, ...env },
      port,
      lambdaPort,
    );
    return { ...(await this.#start(port, { ...program, cwd: cwd ?? program.cwd })), lambdaPort };
  }

  async close(): Promise<void> {
    for (const cleanUp of this.#cleanUps.splice(0)) await cleanUp();
    await rm(this.folder, { recursive: true, force: true });
  }

  async #start(port: number, program: Program): Promise<Instance> {
    const logFile = this.path('instance.log');
    return this.#own({ port, logFile, daemon: await new Daemon({ ...program, logFile }).start() });
  }

  #own<Owned extends { daemon: Daemon }>(owned: Owned): Owned {
    this.onClose(() => owned.daemon.stop('SIGKILL'));
    return owned;
  }
}
