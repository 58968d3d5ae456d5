import { cpSync, mkdirSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { ROOT } from '../../scripts/bundle.ts';
import { lab } from './world.ts';

/** A copy, so that neither the checkout's development data nor its bundles are touched. */
export function copyOfCheckout() {
  const folder = lab.path('checkout');
  for (const part of [
    'functions',
    'lib',
    'loadtest',
    'scripts',
    'dist/lib',
    'dist/functions',
    'package.json',
    'serverless.yml',
  ])
    cpSync(join(ROOT, part), join(folder, part), { recursive: true });
  symlinkSync(join(ROOT, 'node_modules'), join(folder, 'node_modules'));
  // Its presence chooses private servers also where Docker runs.
  mkdirSync(join(folder, '.stocklock/mysql'), { recursive: true });
  return folder;
}
