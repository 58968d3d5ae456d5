import { once } from 'node:events';
import { createServer } from 'node:net';
import { numberSetting, readSetting, SettingError } from '../service/settings.ts';

export const LOOPBACK = '127.0.0.1';
const DEFAULTS = { PORT: 3000, LAMBDA_PORT: 3002 };

export const readPort = (name: keyof typeof DEFAULTS): number =>
  readSetting(process.env, name, numberSetting(1, 65_535)) ?? DEFAULTS[name];

/** The port that `name` sets, checked before anything slow is started. */
export async function freePortSetting(name: keyof typeof DEFAULTS, host: string = LOOPBACK): Promise<number> {
  const port = readPort(name);
  const probe = createServer().listen(port, host);
  await once(probe, 'listening').catch(({ code, message }: NodeJS.ErrnoException) => {
    throw new SettingError(
      name,
      code === 'EADDRINUSE' ? `port ${port} is already in use; free it or choose another` : message,
    );
  });
  await once(probe.close(), 'close');
  return port;
}
