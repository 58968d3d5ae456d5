import { hash, timingSafeEqual } from 'node:crypto';
import * as v from 'valibot';
import { type Env, readSetting, SettingError } from '../service/settings.ts';
import { isRead, type Role } from '../stock/command.ts';
import { refusal } from '../stock/errors.ts';
import type { HttpEvent, Keys, Middleware } from './api.ts';

const MIN_KEY_LENGTH = 24;
const MIN_DISTINCT_CHARACTERS = 8;
const HOW_TO = 'make one with: openssl rand -hex 24';

// Several keys, separated by commas, let one be replaced without downtime.
const keyList = v.pipe(
  v.string(),
  v.transform((list) => list.split(',').map((key) => key.trim())),
  v.everyItem((key) => /^[!-~]*$/.test(key), 'must be printable ASCII without spaces'),
  v.everyItem(
    (key) => key.length >= MIN_KEY_LENGTH && new Set(key).size >= MIN_DISTINCT_CHARACTERS,
    `is too weak: a key needs at least ${MIN_KEY_LENGTH} random characters; ${HOW_TO}`,
  ),
);

const digestOf = (key: string): Buffer => hash('sha256', key, 'buffer');

export function readKeys(env: Env, { isLocal }: { isLocal: boolean }): Keys {
  const admin = readSetting(env, 'STOCKLOCK_ADMIN_KEY', keyList);
  const checkout = readSetting(env, 'STOCKLOCK_CHECKOUT_KEY', keyList);
  const read = readSetting(env, 'STOCKLOCK_READ_KEY', keyList) ?? [];
  if (isLocal && !admin && !checkout && read.length === 0) return 'loopback-only';
  if (!admin) throw new SettingError('STOCKLOCK_ADMIN_KEY', `is required; ${HOW_TO}`);
  if (!checkout) throw new SettingError('STOCKLOCK_CHECKOUT_KEY', `is required; ${HOW_TO}`);
  if (checkout.some((key) => admin.includes(key))) {
    throw new SettingError('STOCKLOCK_CHECKOUT_KEY', 'must differ from STOCKLOCK_ADMIN_KEY');
  }
  if (read.some((key) => [...admin, ...checkout].includes(key)))
    throw new SettingError('STOCKLOCK_READ_KEY', 'must differ from the other two keys');
  const entries = (role: Role, keys: string[]): Exclude<Keys, string> =>
    keys.map((key) => ({ role, digest: digestOf(key) }));
  return [...entries('admin', admin), ...entries('checkout', checkout), ...entries('read', read)];
}

export const authorize = (keys: Keys): Middleware => ({
  name: 'authorize',
  before({ event, internal }) {
    const needed = internal.route.role;
    if (needed === null) return;
    internal.role = keys === 'loopback-only' ? localRole(event) : roleOfKey(keys, event);
    if (internal.role === 'read' && !isRead(internal.route))
      throw refusal('forbidden', 'This key may only read');
    if (needed === 'admin' && internal.role === 'checkout')
      throw refusal('forbidden', 'This route needs the admin key');
  },
});

function roleOfKey(keys: Exclude<Keys, string>, { headers }: HttpEvent): Role {
  const offered = digestOf(headers.authorization?.match(/^bearer +(\S+)$/i)?.[1] ?? '');
  const [match] = keys.filter(({ digest }) => timingSafeEqual(digest, offered));
  if (!match) throw refusal('unauthorized', 'Send a valid key as "Authorization: Bearer <key>"');
  return match.role;
}

const LOOPBACK = /^(https?:\/\/)?(localhost|(::ffff:)?127(\.\d+){3}|::1|\[::1\])(:\d+)?$/;

function localRole({ headers, requestContext }: HttpEvent): Role {
  assertLocal(requestContext.http.sourceIp, headers);
  return 'admin';
}

/** Origin stops other sites' pages from posting here, and Host stops those that point their own name at us. */
export function assertLocal(
  sourceIp: string | undefined,
  { host, origin }: { host?: string; origin?: string },
): void {
  if ([sourceIp, host, origin].every((place) => place === undefined || LOOPBACK.test(place))) return;
  throw refusal('forbidden', 'Without keys, only requests from this machine and its own pages are served');
}
