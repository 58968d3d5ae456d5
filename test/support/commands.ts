import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { ROOT } from '../../scripts/bundle.ts';

export const CLI = join(ROOT, 'lib/cli/main.ts');

/** This process's environment, without the settings of whoever runs the tests. */
export const cleanEnv = Object.fromEntries(
  Object.entries(process.env).filter(
    ([name]) => !/^(STOCKLOCK_|AWS_|NODE_TEST|INIT_CWD$|PORT$|LAMBDA_PORT$)/.test(name),
  ),
);

export function exec(command, args, { env, input, ...options } = {}) {
  return new Promise((resolve) => {
    const all = { cwd: ROOT, maxBuffer: 1e8, ...options, env: { ...cleanEnv, ...env } };
    execFile(command, args, all, (error, stdout, stderr) =>
      resolve({ code: error ? error.code : 0, stdout, stderr }),
    ).stdin.end(input);
  });
}

export const node = (script, args, options) => exec(process.execPath, [script, ...args], options);

/** A command that runs until it is stopped, in a process group of its own, as under a terminal. */
export function launch(t, command, args, { env, cwd }) {
  const child = spawn(command, args, { cwd, env: { ...cleanEnv, ...env }, detached: true });
  const running = { output: '', pid: child.pid };
  for (const stream of [child.stdout, child.stderr]) {
    stream.on('data', (chunk) => {
      running.output += chunk;
    });
  }
  const closed = once(child, 'close');
  t.after(() => child.kill('SIGKILL'));
  running.pressCtrlC = () => process.kill(-child.pid, 'SIGINT') && closed;
  return running;
}
