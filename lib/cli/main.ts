#!/usr/bin/env node
import { createRequire } from 'node:module';
import { Command, Option } from 'commander';
import { nowMs } from '../clock.ts';
import { readKeys } from '../http/auth.ts';
import { hasDatabaseUrl, runningDevelopmentDatabases } from '../local/databases.ts';
import { shutdownRequested } from '../local/process.ts';
import { openService, type Service } from '../service/service.ts';
import { numberSetting, readSettings } from '../service/settings.ts';
import { audit } from '../stock/audit.ts';
import { reap } from '../stock/reap.ts';
import { DEFAULT_INVENTORY, inventorySchema } from '../stock/text.ts';
import { inDevelopment, printInvitation } from './development.ts';
import { exportFile } from './export.ts';
import { type ImportOptions, importFile, withHeading } from './import.ts';
import { requireInventory } from './inventory.ts';
import { freePortSetting, LOOPBACK } from './ports.ts';
import { serve } from './serve.ts';
import { counted, EXIT_FAILED, flag, runProgram } from './terminal.ts';

/** Without a database URL, a command uses the local databases that are running for this folder. */
async function withService(work: (service: Service) => Promise<void>): Promise<void> {
  const local = hasDatabaseUrl(process.env) ? undefined : runningDevelopmentDatabases();
  const service = await openService(readSettings({ ...process.env, ...local }), process.stderr);
  await work(service).finally(service.close);
}

const inventoryOption = (): Option =>
  new Option('-i, --inventory <name>', 'the inventory')
    .default(DEFAULT_INVENTORY)
    .argParser(flag(inventorySchema));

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

program
  .command('migrate')
  .description('create or upgrade the MySQL schema')
  .action(() =>
    withService(async (service) => console.log(`Applied ${counted(await service.migrate(), 'migration')}.`)),
  );

program
  .command('reap')
  .description('remove expired locks, abandoned waiters and old receipts, and release expired holds')
  .option('--seconds <limit>', 'start no new batch after this long', flag(numberSetting(1, 3600)), 50)
  .action(({ seconds }: { seconds: number }) =>
    withService(async (service) => {
      const report = await reap(service.stock, service.lockBackends, nowMs() + seconds * 1000);
      console.log(JSON.stringify(report));
      if (report.errors.length > 0) process.exitCode = EXIT_FAILED;
    }),
  );

program
  .command('audit')
  .description('recompute every item from its ledger and its orders; safe during a sale')
  .addOption(inventoryOption())
  .action(({ inventory }: { inventory: string }) =>
    withService(async ({ stock }) => {
      await requireInventory(stock, inventory);
      const { items, orders, entries, drifts } = await audit(stock.store, inventory, ({ sku, problem }) =>
        console.log(`${JSON.stringify(sku)}: ${problem}`),
      );
      const scope = [
        counted(items, 'item'),
        counted(orders, 'order'),
        counted(entries, 'ledger entry', 'ledger entries'),
      ];
      console.log(`Audited ${scope.join(', ')}: ${drifts === 0 ? 'no drift' : counted(drifts, 'drift')}.`);
      if (drifts > 0) process.exitCode = EXIT_FAILED;
    }),
  );

program
  .command('import')
  .description('create and update items from a CSV file with the columns sku and available')
  .argument('<file>', 'the CSV file, or - for standard input')
  .addOption(inventoryOption())
  .option('--dry-run', 'show the changes and make none')
  .option('--column <name=heading>', 'read a column under another heading; may be repeated', withHeading)
  .option('--ignore <heading>', 'leave a column out; may be repeated', (heading, earlier: string[] = []) => [
    ...earlier,
    heading,
  ])
  .option('--skip-invalid', 'import the good rows, and list the others')
  .option('--skip-conflicts', 'import the other rows when some items changed since the export')
  .action((file: string, options: ImportOptions) =>
    withService(({ stock }) => importFile(stock, file, options)),
  );

program
  .command('export')
  .description('write every item as CSV')
  .argument('[file]', 'the CSV file; standard output if absent')
  .addOption(inventoryOption())
  .action((file: string | undefined, { inventory }: { inventory: string }) =>
    withService(({ stock }) => exportFile(stock, inventory, file)),
  );

await runProgram(program);
