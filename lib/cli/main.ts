#!/usr/bin/env node
import './small-heap.ts';
import { createRequire } from 'node:module';
import { Command } from 'commander';
import { readKeys } from '../http/auth.ts';
import { shutdownRequested } from '../local/process.ts';
import { openService } from '../service/service.ts';
import { readSettings } from '../service/settings.ts';
import { withDatabaseCommands } from './database-commands.ts';
import { inDevelopment, printInvitation } from './development.ts';
import { freePortSetting, LOOPBACK } from './ports.ts';
import { serve } from './serve.ts';
import { runProgram } from './terminal.ts';

const program = new Command('stocklock')
  .description('Sell limited stock without overselling. Settings are STOCKLOCK_* environment variables.')
  .version(createRequire(import.meta.url)('stocklock/package.json').version)
  .addHelpText(
    'afterAll',
    '\nExit codes: 0 done; 1 failed, drift or conflict; 2 bad flag, setting, inventory or file.',
  );

program
  .command('dev')
  .description('serve on 127.0.0.1:$PORT with local databases, a demo item and no keys needed')
  .action(async () => {
    const stopRequested = shutdownRequested();
    const options = {
      keys: readKeys(process.env, { isLocal: true }),
      port: await freePortSetting('PORT'),
      host: LOOPBACK,
    };
    await inDevelopment(async (env) => {
      const service = await openService(readSettings(env));
      const onListening = (): void => printInvitation(options.port);
      await serve(service, { ...options, stopRequested, onListening }).finally(service.close);
    });
  });

program
  .command('serve')
  .description('host the HTTP API on $PORT until SIGTERM')
  .option('--host <address>', 'the address to listen on', '0.0.0.0')
  .action(async ({ host }: { host: string }) => {
    const stopRequested = shutdownRequested();
    const options = {
      keys: readKeys(process.env, { isLocal: false }),
      port: await freePortSetting('PORT', host),
      host,
    };
    const service = await openService(readSettings(process.env));
    await serve(service, { ...options, stopRequested }).finally(service.close);
    // Lines that wait for a log which nobody reads would keep the process alive.
    setTimeout(() => process.exit(), 1000).unref();
  });

await runProgram(withDatabaseCommands(program));
