import { type ChildProcess, execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, openSync, readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';

export const run = promisify(execFile);

export interface Program {
  command: string;
  args: string[];
  env?: NodeJS.ProcessEnv;
  cwd?: string;
  /** Without one, the program shares this process's output. */
  logFile?: string;
  /** Rejects until the program is serving. */
  probe: () => Promise<unknown>;
}

const START_TIMEOUT_MS = 60_000;

/** A server process that can be stopped and started again, and that never outlives this process. */
export class Daemon {
  exited: Promise<unknown> = Promise.resolve();
  readonly #program: Program;
  #child?: ChildProcess;

  constructor(program: Program) {
    this.#program = program;
  }

  get pid(): number | undefined {
    return this.#child?.pid;
  }

  async start(): Promise<this> {
    const { command, args, env, cwd, logFile } = this.#program;
    const log = logFile ? openSync(logFile, 'a') : 'inherit';
    // Detached, so that Ctrl-C reaches only us and we choose the order of shutdown.
    const child = spawn(command, args, { env, cwd, stdio: ['ignore', log, log], detached: true });
    if (log !== 'inherit') closeSync(log);
    await once(child, 'spawn');
    this.#child = child;
    this.exited = new Promise((resolve) => child.once('close', resolve));
    killWhenOrphaned(child);
    await this.#untilServing(child);
    return this;
  }

  signal(signal: NodeJS.Signals): void {
    this.#child?.kill(signal);
  }

  async stop(signal: NodeJS.Signals = 'SIGTERM'): Promise<void> {
    this.signal(signal);
    this.signal('SIGCONT');
    await this.exited;
  }

  async #untilServing(child: ChildProcess): Promise<void> {
    const giveUpAt = Date.now() + START_TIMEOUT_MS;
    let cause: unknown;
    while (child.exitCode === null && child.signalCode === null && Date.now() < giveUpAt) {
      try {
        await this.#program.probe();
        return;
      } catch (error) {
        cause = error;
        await sleep(25);
      }
    }
    await this.stop('SIGKILL');
    const { command, logFile } = this.#program;
    if (!logFile) throw new Error(`${command} did not start`, { cause });
    const lastLines = readFileSync(logFile, 'utf8').trimEnd().split('\n').slice(-10).join('\n');
    throw new Error(`${command} did not start. ${logFile} ends with:\n${lastLines}\nThe last probe said`, {
      cause,
    });
  }
}

/** Exit hooks miss a SIGKILL. A shell that waits on a pipe from us does not. */
function killWhenOrphaned(child: ChildProcess): void {
  const watchdog = spawn('sh', ['-c', `read _; kill -9 ${child.pid}`], {
    stdio: ['pipe', 'ignore', 'ignore'],
    detached: true,
  });
  child.once('exit', () => watchdog.kill('SIGKILL'));
}

export async function shutdownRequested(): Promise<void> {
  // The listeners stay: npm forwards the signal that the terminal has already delivered.
  for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => {});
  await Promise.race([once(process, 'SIGINT'), once(process, 'SIGTERM')]);
}
