/** How many requests start in one turn of the event loop. */
const PER_TURN = 32;

/**
 * Starts a few requests in each turn of the event loop, urgent ones first. A turn that started thousands would
 * last a second, and every round trip of a lock's holder needs a turn.
 */
export class Turns {
  readonly #urgent: (() => void)[] = [];
  readonly #ordinary: (() => void)[] = [];
  #isScheduled = false;
  #limit = PER_TURN;

  take(isUrgent: boolean): Promise<void> {
    this.#schedule();
    return new Promise((start) => (isUrgent ? this.#urgent : this.#ordinary).push(start));
  }

  /** Node accepts one connection in a turn, so while they come, turns are kept as short as can be. */
  hurry(): void {
    this.#limit = 1;
  }

  #schedule(): void {
    if (this.#isScheduled) return;
    this.#isScheduled = true;
    setImmediate(() => {
      const starting = [...this.#urgent.splice(0, PER_TURN), ...this.#ordinary.splice(0, this.#limit)];
      [this.#isScheduled, this.#limit] = [false, PER_TURN];
      if (this.#urgent.length + this.#ordinary.length > 0) this.#schedule();
      for (const start of starting) start();
    });
  }
}
