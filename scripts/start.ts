import { Command } from 'commander';
import { inDevelopment, printInvitation } from '../lib/cli/development.ts';
import { freePortSetting } from '../lib/cli/ports.ts';
import { runProgram } from '../lib/cli/terminal.ts';
import { readKeys } from '../lib/http/auth.ts';
import { Daemon, shutdownRequested } from '../lib/local/process.ts';
import { offlineProgram } from './offline.ts';

async function start(): Promise<void> {
  const stopRequested = shutdownRequested();
  // The functions would report a bad key only at their first request.
  readKeys(process.env, { isLocal: true });
  const [port, lambdaPort] = [await freePortSetting('PORT'), await freePortSetting('LAMBDA_PORT')];
  await inDevelopment(async (env) => {
    const offline = await new Daemon(offlineProgram(env, port, lambdaPort)).start();
    printInvitation(port);
    const hasCrashed = await Promise.race([stopRequested, offline.exited.then(() => true)]);
    await offline.stop();
    if (hasCrashed) throw new Error('serverless-offline stopped by itself');
  });
}

await runProgram(
  new Command('npm start')
    .description('Runs the functions under serverless-offline, on local databases unless URLs are set.')
    .action(start),
);
