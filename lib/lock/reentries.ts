import type { Lease } from './lease.ts';

/**
 * The leases that share one key, outermost first. A caller may enter only if the innermost is one of its
 * own, so that re-entries which start side by side take turns.
 */
export class Reentries {
  readonly inside: Lease[] = [];
  readonly #waiting = new Map<Lease, { own: Lease[]; admit(): void }>();

  /** Resolves once `lease` is inside. `own` are the leases that its caller has already. */
  enter(lease: Lease, own: Lease[]): Promise<void> {
    return new Promise((admit) => {
      this.#waiting.set(lease, { own, admit });
      this.#admitNext();
    });
  }

  /** Also ends a wait. */
  leave(lease: Lease): void {
    if (this.#waiting.delete(lease)) return;
    this.inside.splice(this.inside.indexOf(lease), 1);
    this.#admitNext();
  }

  #admitNext(): void {
    const innermost = this.inside.at(-1);
    for (const [lease, { own, admit }] of this.#waiting) {
      if (innermost && !own.includes(innermost)) continue;
      this.#waiting.delete(lease);
      this.inside.push(lease);
      admit();
      return;
    }
  }
}
