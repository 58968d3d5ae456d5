import { Draft, NotLoaded } from './draft.ts';
import { refusal, StockError } from './errors.ts';
import { fingerprintOf, type Job, keepsRefusal, ruleOf } from './job.ts';
import type { Scope } from './records.ts';
import { releaseExpiredHolds } from './rules/expiry.ts';
import type { Commit, Keys, Outcome, Snapshot } from './stores/store.ts';

/**
 * A commit takes on no more once it costs this much: a few thousand rows, or a few megabytes on the wire.
 * With the largest command on top, it still fits the packets of a server with default settings.
 */
const COMMIT_BUDGET = 600_000;

export interface Decision {
  commit: Commit;
  /** For the first jobs, in order. The rest did not fit, or need what was not loaded. */
  outcomes: (Outcome | Error)[];
  /** Where the next job needs expired holds released first. */
  neededScopes: Scope[];
}

export interface Circumstances {
  snapshot: Snapshot;
  /** The scopes in which the snapshot looked for expired holds. */
  searched: Set<Scope>;
  /** Records that another transaction will not let go of. */
  blocked?: Keys;
}

/** Applies the rules to each job in turn. It does no I/O and reads no clock but the snapshot's. */
export function decide(jobs: Job[], { snapshot, searched, blocked }: Circumstances): Decision {
  const draft = new Draft((jobs[0] as Job).inventory, snapshot, blocked);
  releaseExpiredHolds(draft, snapshot, searched, COMMIT_BUDGET / 2);
  const outcomes: Decision['outcomes'] = [];
  for (const job of jobs) {
    if (draft.cost >= COMMIT_BUDGET && outcomes.length > 0) break;
    try {
      outcomes.push(applyOnce(draft, job));
    } catch (error) {
      // The first job always has its records loaded, unless its command names too few of them.
      const canWait = error instanceof NotLoaded && (outcomes.length > 0 || error.scopes.length > 0);
      if (canWait) return { commit: draft.toCommit(), outcomes, neededScopes: error.scopes };
      outcomes.push(error as Error);
    }
  }
  return { commit: draft.toCommit(), outcomes, neededScopes: [] };
}

function applyOnce(draft: Draft, job: Job): Outcome {
  if (!job.receipt) return apply(draft, job);
  const { key, fingerprint, isKeyless } = job.receipt;
  const earlier = draft.receipt(key);
  if (earlier?.fingerprint === (earlier?.inventory ? fingerprintOf(job, earlier.inventory) : fingerprint)) {
    return earlier.attempt === job.id ? earlier.outcome : { ...earlier.outcome, replayed: true };
  }
  if (earlier) {
    return {
      refusal: refusal('idempotency-mismatch', 'This Idempotency-Key was used for a different request')
        .problem,
    };
  }
  const outcome = apply(draft, job);
  if ('value' in outcome || keepsRefusal(outcome.refusal, isKeyless))
    draft.saveReceipt(key, { fingerprint, attempt: job.id, outcome });
  return outcome;
}

function apply(draft: Draft, job: Job): Outcome {
  try {
    return { value: draft.atomically(() => ruleOf(job).rule(draft, job.input, job.id, job.prepared)) };
  } catch (error) {
    if (error instanceof StockError && error.status < 500) return { refusal: error.problem };
    throw error;
  }
}
