import { setTimeout as sleep } from 'node:timers/promises';
import { msUntil } from '../clock.ts';
import { ALL, type Command, type Line, type Outcome, scopeOf } from './model.ts';
import { decide } from './rules/decide.ts';
import { isFailure, type Load, type Loaded, StockFailure, type Wanted, wanting } from './store.ts';

const MAX_BACKOFF_MS = 2000;

export interface Limits {
  deadlineMs: number;
  /** Aborts when the lock is lost. */
  signal?: AbortSignal;
}

/**
 * Loads, decides and commits commands of one inventory, again if another writer got in between. It is safe
 * with no lock at all; a lock only spares it the retries.
 */
export async function settle(load: Load, commands: Command[], limits: Limits): Promise<(Outcome | Error)[]> {
  const outcomes = new Map<Command, Outcome>();
  let pending = commands;
  let conflicts = 0;
  let commitsInDoubt = 0;
  let failure: Error | undefined;

  while (pending.length > 0 && !failure) {
    try {
      const { snapshot, commit } = await loadFor(load, pending);
      const decision = decide(snapshot, pending);
      if (limits.signal?.aborted) throw new StockFailure('busy', limits.signal.reason);
      if (msUntil(limits.deadlineMs) === 0) throw new StockFailure('busy', 'Out of time');
      if (await commit(decision.changes)) {
        for (const [index, outcome] of decision.outcomes.entries()) {
          if (outcome) outcomes.set(pending[index] as Command, outcome);
        }
        pending = pending.filter((command) => !outcomes.has(command));
      } else {
        await sleep(Math.random() * Math.min(4 ** ++conflicts, MAX_BACKOFF_MS, msUntil(limits.deadlineMs)));
      }
    } catch (error) {
      if (!isFailure(error) && commitsInDoubt === 0 && outcomes.size === 0) throw error;
      // The receipts tell whether a commit without a reply went through, so one more round usually settles it.
      if (isFailure(error) && error.code === 'outcome-unknown' && ++commitsInDoubt === 1) continue;
      failure = commitsInDoubt > 0 ? new StockFailure('outcome-unknown', error) : (error as Error);
    }
  }
  return commands.map((command) => outcomes.get(command) ?? (failure as Error));
}

/** An order names its items only once it is loaded, so commands on orders take a second load. */
async function loadFor(load: Load, commands: Command[]): Promise<Loaded> {
  const { inventory } = commands[0] as Command;
  const wanted = wantedBy(commands);
  const first = await load(inventory, wanted);
  let latest = first;
  for (;;) {
    const sizeBefore = wanted.skus.size + wanted.tallies.size;
    for (const order of latest.snapshot.orders.values()) {
      wanted.orderIds.add(order.id);
      wantLines(wanted, order.lines, order.customer);
    }
    if (wanted.skus.size + wanted.tallies.size === sizeBefore) break;
    // Time stands still at the first load, so that newly expiring holds cannot keep this loop going.
    latest = await load(inventory, { ...wanted, expiredForSkus: new Set(), expiredForCustomers: new Set() });
  }
  const { nowMs, moreExpired } = first.snapshot;
  return { commit: latest.commit, snapshot: { ...latest.snapshot, nowMs, moreExpired } };
}

function wantLines(wanted: Wanted, lines: Pick<Line, 'sku'>[], customer?: string): void {
  for (const { sku } of lines) {
    wanted.skus.add(sku);
    if (customer !== undefined) wanted.tallies.add(scopeOf(sku, customer));
  }
}

export function wantedBy(commands: Command[]): Wanted {
  const wanted = wanting();
  for (const { action, receipt } of commands) {
    if (receipt) wanted.receiptKeys.add(receipt.key);
    if (action.type === 'order') wantLines(wanted, action.lines, action.customer);
    else if (action.type === 'import') wantLines(wanted, action.rows);
    else if ('sku' in action) wanted.skus.add(action.sku);
    else if ('orderId' in action) wanted.orderIds.add(action.orderId);
    else {
      for (const sku of action.skus) wanted.expiredForSkus.add(scopeOf(sku, ALL));
      for (const id of action.orderIds) wanted.orderIds.add(id);
    }
  }
  for (const sku of wanted.skus) wanted.expiredForSkus.add(scopeOf(sku, ALL));
  wanted.expiredForCustomers = new Set(wanted.tallies);
  return wanted;
}
