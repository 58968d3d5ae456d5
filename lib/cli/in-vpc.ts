import { Command } from 'commander';
import { withDatabaseCommands } from './database-commands.ts';
import { runProgram } from './terminal.ts';

// The program that functions/cli.ts runs.
await runProgram(withDatabaseCommands(new Command('npm run cli -- --stage <name>')));
