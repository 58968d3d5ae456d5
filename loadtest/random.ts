import { hash } from 'node:crypto';

/** The same seed gives the same choices. */
export class Random {
  readonly #seed: string;
  #draws = 0;
  #bytes: Buffer = Buffer.alloc(0);

  constructor(seed: string) {
    this.#seed = seed;
  }

  between(min: number, max: number): number {
    const offset = (this.#draws++ % 16) * 4;
    if (offset === 0) this.#bytes = hash('sha512', `${this.#seed} ${this.#draws}`, 'buffer');
    return min + (this.#bytes.readUInt32BE(offset) % (max - min + 1));
  }

  oneIn(count: number): boolean {
    return this.between(1, count) === 1;
  }

  pick<Choice>(choices: readonly Choice[]): Choice {
    return choices[this.between(0, choices.length - 1)] as Choice;
  }
}
