import * as v from 'valibot';
import type { HeldKey } from './held-key.ts';
import { whole } from './options.ts';

const [text, number] = [v.string(), v.number()];
const handedOver = v.object({ key: text, id: text, fence: number, permits: whole(1), keepUntilMs: number });
export type HandedOver = v.InferOutput<typeof handedOver>;

const tokenJson = v.pipe(text, v.parseJson(), v.array(handedOver), v.nonEmpty());

export function encodeToken(heldKeys: HeldKey[]): string {
  const leases: HandedOver[] = [];
  for (const { terms, request, fence, keepUntilMs } of heldKeys)
    leases.push({ key: terms.key, id: request.id, fence, permits: terms.permits, keepUntilMs });
  return Buffer.from(JSON.stringify(leases)).toString('base64url');
}

export function decodeToken(token: unknown): HandedOver[] {
  const { success, output } = v.safeParse(tokenJson, Buffer.from(String(token), 'base64url').toString());
  if (!success) throw new TypeError('Lock option "token": must be the text that handOver() returned');
  return output;
}
