import { type Command, Option } from 'commander';
import { nowMs } from '../clock.ts';
import { hasDatabaseUrl, runningDevelopmentDatabases } from '../local/databases.ts';
import { openService, type Service } from '../service/service.ts';
import { numberSetting, readSettings } from '../service/settings.ts';
import { reap } from '../stock/reap.ts';
import { DEFAULT_INVENTORY, inventorySchema } from '../stock/text.ts';
import {
  auditInventory,
  dumpFile,
  exportFile,
  listInventories,
  pruneInventory,
  pruneTime,
  removeInventory,
  restoreFile,
} from './data.ts';
import { type ImportOptions, importFile, withHeading } from './import.ts';
import { counted, EXIT_FAILED, flag } from './terminal.ts';

/** Without a database URL, a command uses the local databases that are running for this folder. */
async function withService(work: (service: Service) => Promise<void>): Promise<void> {
  const local = hasDatabaseUrl(process.env) ? undefined : runningDevelopmentDatabases();
  const service = await openService(readSettings({ ...process.env, ...local }), process.stderr);
  await work(service).finally(service.close);
}

type InInventory = { inventory: string };

const inventoryOption = (): Option =>
  new Option('-i, --inventory <name>', 'the inventory')
    .default(DEFAULT_INVENTORY)
    .argParser(flag(inventorySchema));

/** Adds the commands that talk to the databases and then end. */
export function withDatabaseCommands(program: Command): Command {
  program
    .command('migrate')
    .description('create or upgrade the MySQL schema')
    .action(() =>
      withService(async (service) =>
        console.log(`Applied ${counted(await service.migrate(), 'migration')}.`),
      ),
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
    .action(({ inventory }: InInventory) => withService(({ stock }) => auditInventory(stock, inventory)));

  program
    .command('import')
    .description('create and update items from a CSV file with the columns sku and available')
    .argument('<file>', 'the CSV file, or - for standard input')
    .addOption(inventoryOption())
    .option('--dry-run', 'show the changes and make none')
    .option('--column <name=heading>', 'read a column under another heading; may be repeated', withHeading)
    .option(
      '--ignore <heading>',
      'leave a column out; may be repeated',
      (heading, earlier: string[] = []) => [...earlier, heading],
    )
    .option('--skip-invalid', 'import the good rows, and list the others')
    .option('--skip-conflicts', 'import the other rows when some items changed since the export')
    .action((file: string, options: ImportOptions) =>
      withService(({ stock }) => importFile(stock, file, options)),
    );

  program
    .command('export')
    .description('write every item, or every order line, as CSV')
    .argument('[file]', 'the CSV file, or - for standard output', '-')
    .addOption(inventoryOption())
    .option('--orders', 'write order lines instead of items')
    .action((file: string, { inventory, orders }: InInventory & { orders?: boolean }) =>
      withService(({ stock }) => exportFile(stock, inventory, file, orders)),
    );

  program
    .command('dump')
    .description('write one whole inventory, as it is at one moment, for either store to restore')
    .argument('<file>', 'the dump, or - for standard output')
    .addOption(inventoryOption())
    .action((file: string, { inventory }: InInventory) =>
      withService(({ stock }) => dumpFile(stock, inventory, file)),
    );

  program
    .command('restore')
    .description('fill an inventory that has no items from a dump')
    .argument('<file>', 'the dump')
    .option('-i, --inventory <name>', 'the inventory, if not the one that was dumped', flag(inventorySchema))
    .action((file: string, { inventory }: Partial<InInventory>) =>
      withService(({ stock }) => restoreFile(stock, file, inventory)),
    );

  program
    .command('prune')
    .description('remove old orders that are not held, ledger entries and events; safe during a sale')
    .requiredOption('--before <time>', 'a date in UTC, or a date and time with a zone', flag(pruneTime))
    .addOption(inventoryOption())
    .action(({ inventory, before }: InInventory & { before: number }) =>
      withService(({ stock }) => pruneInventory(stock, inventory, before)),
    );

  program
    .command('inventories')
    .description('list the inventories')
    .action(() => withService(({ stock }) => listInventories(stock)));

  program
    .command('delete-inventory')
    .description('delete an inventory with all of its items, orders and history')
    .argument('<name>', 'the inventory', flag(inventorySchema))
    .option('--yes', 'confirm it')
    .action((name: string, { yes }: { yes?: boolean }) =>
      withService(({ stock }) => removeInventory(stock, name, yes)),
    );

  return program;
}
