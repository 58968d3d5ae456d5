import { randomUUID } from 'node:crypto';
import { scopeOf } from '../../records.ts';
import { blankItem } from '../../rules/items.ts';
import { type Commit, commitOf } from '../store.ts';

/** Too large for the pages that a table already has, so that a full disk shows. */
const FILLER = ' '.repeat(20_000);

/** A new row for every table, for the health check to rehearse. */
export function sampleCommit(): Commit {
  const id = randomUUID();
  const deltas = { availableDelta: 0, heldDelta: 0, soldDelta: 0 };
  return commitOf({
    items: [blankItem(id)],
    ledger: [{ sku: id, version: 0, at: 0, type: 'set', ...deltas, orderId: null, reason: null }],
    orders: [{ version: 1, id, status: 'held', lines: [], createdAt: FILLER, itemVersions: [] }],
    tallies: new Map([[scopeOf(id), 0]]),
    events: [{ atMs: 0, changes: [{ type: 'item.changed' }] }],
    addedHolds: [{ scope: scopeOf(id), expiresAtMs: 0, orderId: id }],
    receipts: new Map([[id, { fingerprint: FILLER, attempt: id, outcome: { value: null } }]]),
  });
}
