import { randomUUID } from 'node:crypto';
import { groupChecks } from './groups.ts';
import { leaseChecks } from './leases.ts';
import { sharingChecks } from './sharing.ts';
import type { Open } from './support.ts';

const CHECKS = { ...leaseChecks, ...sharingChecks, ...groupChecks };

/** Registers the tests that every backend must pass, with the `test` function of any runner. */
export function lockConformance(
  test: (name: string, body: () => Promise<void>) => unknown,
  open: Open,
): void {
  for (const [name, check] of Object.entries(CHECKS)) test(name, () => check(open, randomUUID()));
}
