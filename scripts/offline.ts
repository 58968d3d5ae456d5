import { join } from 'node:path';
import { LOOPBACK } from '../lib/cli/ports.ts';
import type { Program } from '../lib/local/process.ts';
import type { Env } from '../lib/service/settings.ts';
import { ROOT } from './bundle.ts';

export const SERVERLESS = join(ROOT, 'node_modules/.bin/serverless');

/** Keeps a local run from finding real credentials or asking the metadata service for some. */
export const NO_AWS = {
  AWS_ACCESS_KEY_ID: 'local',
  AWS_SECRET_ACCESS_KEY: 'local',
  AWS_EC2_METADATA_DISABLED: 'true',
};

/** Rejects until a function has started and answers, which needs neither a key nor a database. */
export async function probeHost(port: number): Promise<void> {
  const response = await fetch(`http://${LOOPBACK}:${port}/openapi.json`);
  const body = await response.text();
  if (!response.ok) throw new Error(`${response.status} ${body}`);
}

export const offlineProgram = (env: Env, port: number, lambdaPort: number, args: string[] = []): Program => ({
  command: process.execPath,
  args: [
    SERVERLESS,
    'offline',
    'start',
    `--httpPort=${port}`,
    `--lambdaPort=${lambdaPort}`,
    '--noSponsor',
    ...args,
  ],
  env: { ...env, ...NO_AWS, AWS_PROFILE: undefined, AWS_ENDPOINT_URL: `http://${LOOPBACK}:${lambdaPort}` },
  cwd: ROOT,
  probe: () => probeHost(port),
});
