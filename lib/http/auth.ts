import { hash, timingSafeEqual } from 'node:crypto';
import * as v from 'valibot';
import { type Env, readSetting, SettingError } from '../service/settings.ts';
import type { HttpEvent, Middleware } from './api.ts';
import { ProblemError } from './problems.ts';

export type Role = 'checkout' | 'admin';
/** Digests of the accepted keys, or no keys at all on a developer's own machine. */
export type Keys = { role: Role; digest: Buffer }[] | 'loopback-only';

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
  if (isLocal && !admin && !checkout) return 'loopback-only';
  if (!admin) throw new SettingError('STOCKLOCK_ADMIN_KEY', `is required; ${HOW_TO}`);
  if (!checkout) throw new SettingError('STOCKLOCK_CHECKOUT_KEY', `is required; ${HOW_TO}`);
  if (checkout.some((key) => admin.includes(key))) {
    throw new SettingError('STOCKLOCK_CHECKOUT_KEY', 'must differ from STOCKLOCK_ADMIN_KEY');
  }
  const entries = (role: Role, keys: string[]): Exclude<Keys, string> =>
    keys.map((key) => ({ role, digest: digestOf(key) }));
  return [...entries('admin', admin), ...entries('checkout', checkout)];
}

export const authorize = (keys: Keys, needed: Role | null): Middleware => ({
  name: 'authorize',
  before({ event, internal }) {
    if (needed === null) return;
    internal.role = keys === 'loopback-only' ? localRole(event) : roleOfKey(keys, event);
    if (needed === 'admin' && internal.role !== 'admin')
      throw new ProblemError('forbidden', 'This route needs the admin key');
  },
});

function roleOfKey(keys: Exclude<Keys, string>, { headers }: HttpEvent): Role {
  const offered = digestOf(headers.authorization?.match(/^bearer +(\S+)$/i)?.[1] ?? '');
  const [match] = keys.filter(({ digest }) => timingSafeEqual(digest, offered));
  if (!match) throw new ProblemError('unauthorized', 'Send a valid key as "Authorization: Bearer <key>"');
  return match.role;
}

const LOOPBACK = /^(https?:\/\/)?(localhost|(::ffff:)?127(\.\d+){3}|::1|\[::1\])(:\d+)?$/;

/** Origin stops other sites' pages from posting here, and Host stops those that point their own name at us. */
function localRole({ headers, requestContext }: HttpEvent): Role {
  const places = [requestContext.http.sourceIp, headers.host, headers.origin];
  if (places.every((place) => place === undefined || LOOPBACK.test(place))) return 'admin';
  throw new ProblemError(
    'forbidden',
    'Without keys, only requests from this machine and its own pages are served',
  );
}
