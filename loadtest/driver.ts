import { setTimeout as sleep } from 'node:timers/promises';
import type { HttpResponse } from '../lib/http/api.ts';
import type { Call, Send } from './client.ts';

export interface Timing {
  perSecond: number;
  p50Ms: number;
  p99Ms: number;
}

export interface Run {
  seconds: number;
  perSecond: number;
  latenciesMs: number[];
}

export interface Plan {
  /** Each runs one operation at a time, and the next as soon as it is done. */
  clients: (() => Promise<unknown>)[];
  operations?: number;
  seconds?: number;
  warmUpSeconds?: number;
  signal?: AbortSignal;
  /** Holds the nth operation back. Its latency does not count that. */
  before?(operation: number): Promise<void>;
}

const MAX_SECONDS = 3600;
const MAX_ATTEMPTS = 40;
const RETRY_PAUSE_MS = 250;

/** A closed loop. The rate counts what finishes inside the window; latencies also count what was still waiting. */
export async function drive(plan: Plan): Promise<Run> {
  const { clients, operations = Number.MAX_SAFE_INTEGER, seconds = MAX_SECONDS, warmUpSeconds = 0 } = plan;
  const latenciesMs: number[] = [];
  const opensAtMs = performance.now() + warmUpSeconds * 1000;
  const closesAtMs = opensAtMs + seconds * 1000;
  let started = 0;
  let finishedInWindow = 0;

  await Promise.all(
    clients.map(async (operate) => {
      while (!plan.signal?.aborted && performance.now() < closesAtMs && started++ < operations) {
        if (plan.before) await plan.before(started);
        const startMs = performance.now();
        await operate();
        const endMs = performance.now();
        if (endMs >= opensAtMs) latenciesMs.push(endMs - startMs);
        if (endMs >= opensAtMs && endMs <= closesAtMs) finishedInWindow++;
      }
    }),
  );
  const windowSeconds = (Math.min(performance.now(), closesAtMs) - opensAtMs) / 1000;
  return { seconds: windowSeconds, perSecond: finishedInWindow / windowSeconds, latenciesMs };
}

/** Sums up runs that happened at the same time. */
export function timingOf(runs: Run[]): Timing {
  const sorted = Float64Array.from(runs.flatMap((run) => run.latenciesMs)).sort();
  const quantileMs = (share: number): number => Number(sorted[Math.floor(sorted.length * share)]?.toFixed(1));
  const perSecond = Math.round(runs.reduce((sum, run) => sum + run.perSecond, 0));
  return { perSecond, p50Ms: quantileMs(0.5), p99Ms: quantileMs(0.99) };
}

/** What a well-behaved client does: on 503 and 504 it sends the same request again. */
export async function untilAnswered(send: Send, call: Call): Promise<HttpResponse> {
  for (let attempt = 1; ; attempt++) {
    const response = await send(call);
    if (response.statusCode < 500) return response;
    if (response.statusCode === 500 || attempt === MAX_ATTEMPTS)
      throw new Error(`No answer: ${response.body}`);
    await sleep(RETRY_PAUSE_MS * (0.5 + Math.random()));
  }
}
