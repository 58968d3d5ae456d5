import { type Command, type Outcome, type Scope, scopeOf } from './model.ts';

const MAX_REMEMBERED = 10_000;

/** The items that this instance last saw sold out. It only picks a queue; the rules still decide. */
export class SoldOutMemory {
  readonly #items = new Set<Scope>();

  expectsRefusal({ inventory, action }: Command): boolean {
    if (this.#items.size === 0 || action.type !== 'order') return false;
    return action.lines.some(({ sku }) => this.#items.has(scopeOf(sku, inventory)));
  }

  learn(command: Command, outcome: Outcome): void {
    const { inventory, action } = command;
    if (action.type !== 'order') return;
    if (this.expectsRefusal(command)) {
      for (const { sku } of action.lines) this.#items.delete(scopeOf(sku, inventory));
    }
    if (!('refusal' in outcome)) return;
    if (this.#items.size >= MAX_REMEMBERED) this.#items.clear();
    for (const { sku, available } of outcome.refusal.lines ?? []) {
      if (available === 0) this.#items.add(scopeOf(sku, inventory));
    }
  }
}
