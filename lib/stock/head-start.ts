import { nowMs } from '../clock.ts';
import type { Command } from './model.ts';
import { wantedBy } from './settle.ts';
import type { Load, Loaded } from './store.ts';

/** Few instances can have been alone this recently, so the opening of a sale brings no flood of loads. */
const QUIET_MS = 1000;
const SLACK_MS = 1;

/** Gives a holder its load. The first answer is the early one if the command is alone and met no queue. */
export type HeadStart = (commands: Command[], lockWaitMs: number) => Load;

/**
 * An instance that was alone a moment ago sends its next load together with its request for the lock,
 * which saves a round trip. Should it be stale after all, the commit's guard refuses it.
 */
export class HeadStarts {
  readonly #load: Load;
  #quietUntilMs = 0;

  constructor(load: Load) {
    this.#load = load;
  }

  learn(groupSize: number): void {
    this.#quietUntilMs = groupSize === 1 ? nowMs() + QUIET_MS : 0;
  }

  begin(command: Command): HeadStart | undefined {
    if (nowMs() >= this.#quietUntilMs) return undefined;
    this.#quietUntilMs = 0;
    return loadEarly(this.#load, command);
  }
}

function loadEarly(load: Load, command: Command): HeadStart {
  const startedAtMs = nowMs();
  let unused: Promise<[Loaded, tookMs: number]> | undefined = load(
    command.inventory,
    wantedBy([command]),
  ).then((loaded) => [loaded, nowMs() - startedAtMs]);
  // Nobody awaits it if another holder serves the command.
  unused.catch(() => {});

  return (commands, lockWaitMs) => {
    if (commands.length > 1 || JSON.stringify(commands[0]) !== JSON.stringify(command)) return load;
    return async (inventory, wanted) => {
      const [loaded, tookMs = 0] = (await unused) ?? [];
      unused = undefined;
      return loaded && lockWaitMs <= tookMs + SLACK_MS ? loaded : load(inventory, wanted);
    };
  };
}
