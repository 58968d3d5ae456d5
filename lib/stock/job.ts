import { isUtf8 } from 'node:buffer';
import { hash } from 'node:crypto';
import * as v from 'valibot';
import { type Reads, type Role, type Route, type Rule, subjectOf } from './command.ts';
import * as commands from './commands/index.ts';
import { type Problem, STATUS_OF } from './errors.ts';
import { idempotencyKeySchema } from './text.ts';

export type Commands = typeof commands;
export type WriteName = {
  [Name in keyof Commands]: Commands[Name] extends Rule ? Name : never;
}[keyof Commands];

/** One valid request to change stock. */
export interface Call {
  /** Unique to this request, even among repeats of one key. An order that it places gets this id. */
  id: string;
  inventory: string;
  command: WriteName;
  input: object;
  /** What the command's `prepare` found. */
  prepared?: unknown;
  /** Keys are scoped by it. Absent only for commands that are safe to repeat. */
  role?: Role;
  /** Without one, `id` serves as the key. */
  idempotencyKey?: string;
  /** Takes it out of the queue, unless a holder has it already. */
  signal?: AbortSignal;
  /** Filled in once it is served, for the request's log line. */
  served?: { waitedMs: number; groupSize: number };
}

/** A call as it waits in the lock's queue, for any instance to settle. */
export interface Job extends Pick<Call, 'id' | 'inventory' | 'command' | 'input' | 'prepared'> {
  receipt?: {
    key: string;
    fingerprint: string;
    /** The caller sent no key, so it cannot ask for a refusal again. */
    isKeyless?: true;
  };
}

/** Instances serve each other's jobs only if this matches. Raise the number with the meaning of a job or a rule. */
export const JOB_FORMAT = `stock 2 ${Object.keys(commands)}`;

export const ruleOf = ({ command }: Pick<Job, 'command'>): Rule<object> => commands[command] as Rule<object>;
export const readsOf = (job: Pick<Job, 'command' | 'input'>): Reads => ruleOf(job).reads(job.input);
export const isUrgent = (job: Pick<Job, 'command'>): boolean => !ruleOf(job).isPurchase;

/** A 400 or a 404 says that the request is wrong, so its key stays free for the corrected one. */
export const keepsRefusal = ({ code }: Problem, isKeyless?: boolean): boolean =>
  !isKeyless && STATUS_OF[code] === 409;

/**
 * A key as it is stored, given its bytes as Node reads them from a header. That reading is Latin-1, and it
 * stands unless it has control characters, as most UTF-8 then does.
 */
export function storedKey(latin1: string): string {
  if (v.is(idempotencyKeySchema, latin1)) return latin1;
  const bytes = Buffer.from(latin1, 'latin1');
  return bytes.toString('latin1') === latin1 && isUtf8(bytes) ? String(bytes) : latin1;
}

export function jobOf({ id, inventory, command, input, prepared, role, idempotencyKey }: Call): Job {
  const receipt: Job['receipt'] = role && {
    key: `${role}:${idempotencyKey ?? id}`,
    fingerprint: fingerprintOf({ command, input }, inventory),
    isKeyless: idempotencyKey === undefined || undefined,
  };
  return { id, inventory, command, input, prepared, receipt };
}

/** Of the validated request, so that the order of fields and white space make no difference. Receipts store it. */
export function fingerprintOf(
  { command: name, input }: Pick<Job, 'command' | 'input'>,
  inventory: string,
): string {
  const command = commands[name] as Route;
  const subject = subjectOf(command) ?? '';
  const { [subject]: named, ...body } = input as Record<string, unknown>;
  return hash(
    'sha256',
    JSON.stringify([command.routeKey, { [subject]: named, inventory }, body]),
    'base64url',
  ).slice(0, 22);
}
