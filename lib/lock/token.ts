import * as v from 'valibot';
import type { Grant } from './grant.ts';
import { whole } from './options.ts';

const handedOver = v.object({
  key: v.string(),
  id: v.string(),
  fence: v.number(),
  permits: whole(1),
  keepUntilMs: v.number(),
});
export type HandedOver = v.InferOutput<typeof handedOver>;

const tokenSchema = v.pipe(
  v.string(),
  v.transform((token) => Buffer.from(token, 'base64url').toString()),
  v.parseJson(),
  v.array(handedOver),
  v.nonEmpty(),
);

export function encodeToken(grants: Grant[]): string {
  const leases = grants.map((grant) => v.parse(handedOver, { ...grant.terms, ...grant }));
  return Buffer.from(JSON.stringify(leases)).toString('base64url');
}

export function decodeToken(token: unknown): HandedOver[] {
  const { success, output } = v.safeParse(tokenSchema, token);
  if (!success) throw new TypeError('Lock option "token": must be the text that handOver() returned');
  return output;
}
