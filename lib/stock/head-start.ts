import { nowMs } from '../clock.ts';
import type { Command } from './model.ts';
import { wantedBy } from './settle.ts';
import type { Load, Loaded } from './store.ts';

const SLACK_MS = 1;

/**
 * A load sent together with the request for the lock, which saves a lone command one round trip. Should
 * it be stale after all, the commit's guard refuses it like any other.
 */
export class HeadStart {
  readonly #load: Load;
  readonly #command: Command;
  #early?: Promise<{ loaded: Loaded; tookMs: number }>;

  constructor(load: Load, command: Command) {
    this.#load = load;
    this.#command = command;
    const startedAtMs = nowMs();
    this.#early = load(command.inventory, wantedBy([command])).then((loaded) => ({
      loaded,
      tookMs: nowMs() - startedAtMs,
    }));
    // Nobody awaits it if another holder serves the command.
    this.#early.catch(() => {});
  }

  /** A load whose first answer is the early one, if the command is alone and its lock came without a queue. */
  loadFor(commands: Command[], lockWaitMs: number): Load {
    if (commands.length > 1 || JSON.stringify(commands[0]) !== JSON.stringify(this.#command))
      return this.#load;
    return async (inventory, wanted) => {
      const early = await this.#early;
      this.#early = undefined;
      return early && lockWaitMs <= early.tookMs + SLACK_MS ? early.loaded : this.#load(inventory, wanted);
    };
  }
}
