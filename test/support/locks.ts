import { fork } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { backendAt } from './backends.ts';
import { lab, mysql, redis, until } from './world.ts';

export const SERVERS = { redis, mysql };

export function open(url, options) {
  const { backend, close } = backendAt(url, options);
  lab.onClose(close);
  return backend;
}
await open(mysql.url).migrate();

export const untilQueued = (backend, key, length) =>
  until(async () => (await backend.list([key]))[0]?.queueLength === length);

export function spawnLocker(options) {
  const child = fork(join(import.meta.dirname, 'locker.ts'), [JSON.stringify(options)], { execArgv: [] });
  const events = {};
  child.on('message', (message) => {
    events[message.event] = message;
  });
  const exited = once(child, 'exit');
  lab.onClose(() => child.kill('SIGKILL'));
  return {
    exited,
    event: (name) => until(() => events[name]),
    goOn: () => child.send('go on'),
    signal: (signal) => child.kill(signal),
  };
}
