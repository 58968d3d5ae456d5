import type { ChainableCommander } from 'ioredis';
import { unavailable } from '../../errors.ts';
import { unsafe } from '../conditions.ts';

/** Under any other value of these, Redis acknowledges a write before it is on the disk. */
const SAFE_SETTINGS = { appendonly: 'yes', appendfsync: 'always', 'no-appendfsync-on-rewrite': 'no' };

export type Reply = [error: Error | null, value: unknown];

/** Settings can change at any time, so they are asked for with every load, of the node that answers it. */
export function askForSettings(pipeline: ChainableCommander, providerPersists: boolean): void {
  pipeline.info('memory');
  if (!providerPersists) pipeline.config('GET', ...Object.keys(SAFE_SETTINGS));
}

export function assertDurable([memory, config]: Reply[]): void {
  const policy = String(memory?.[1]).match(/^maxmemory_policy:(allkeys\S+)/m)?.[1];
  if (policy)
    throw unavailable(
      'unsafe',
      `This Redis may evict stock (maxmemory-policy ${policy}). Set it to noeviction`,
    );
  if (!config) return;
  const [error, namesAndValues] = config as [Error | null, string[]];
  if (error && error.name !== 'ReplyError') throw error;
  if (error) throw unsafe('Redis', 'Let its user run CONFIG GET, which shows whether it syncs');
  for (const [name, safe] of Object.entries(SAFE_SETTINGS)) {
    if (namesAndValues[namesAndValues.indexOf(name) + 1] !== safe)
      throw unsafe('Redis', `Set ${name} ${safe}`);
  }
}
