import { inventoryClosed, refusal } from './errors.ts';
import { isoTime, type StockEvent } from './records.ts';
import { LINES_PER_PAGE } from './rules/pages.ts';
import type { InventoryState, StoredBatch, StoreReads } from './stores/store.ts';

// A cursor is an event's number and its commit's time. The time tells it from an event that has the same number
// in another history, as after an older backup was restored.

export interface EventPage {
  events: StockEvent[];
  cursor: string;
}

export interface Feed {
  /** Without a cursor, it starts at the oldest event that is kept. */
  after(cursor: string | undefined, limit: number): Promise<EventPage>;
  latest(count: number): Promise<EventPage & { ordersPlaced: number }>;
}

/** Few enough for a read of the largest events. */
const EVENTS_PER_READ = 100;

export const numberBefore = ({ last, changes }: StoredBatch): number => last - changes.length;

function eventsAfter(number: number, batch: StoredBatch): StockEvent[] {
  const at = isoTime(batch.atMs);
  const first = Math.max(number, numberBefore(batch)) + 1;
  return batch.changes
    .slice(first - numberBefore(batch) - 1)
    .map(({ type, ...record }, index) => ({ type, at, ...record, cursor: `${first + index}-${batch.atMs}` }));
}

const linesOf = ({ order, item }: StockEvent): number => order?.lines.length ?? 1 + (item?.takes.length ?? 0);

export function feedOf(store: StoreReads, inventory: string): Feed {
  async function openState(): Promise<InventoryState> {
    const state = await store.state(inventory);
    if (state.task) throw inventoryClosed();
    return state;
  }

  return {
    async after(cursor, limit) {
      const { events: newest } = await openState();
      const readFrom = (number: number): Promise<StoredBatch[]> =>
        store.events(inventory, number, number + Math.min(limit, EVENTS_PER_READ));
      const [given, atMs] = cursor?.split('-').map(Number) ?? [];
      let batches = await readFrom(given ?? 0);
      const oldest = batches[0] ? numberBefore(batches[0]) : newest;
      let number = given ?? oldest;
      // A batch that ends at the cursor is read too, unless it has been pruned.
      if (number !== oldest && (number < oldest || batches[0]?.atMs !== atMs)) {
        const detail = 'This cursor was pruned, or is from another history of the inventory; start afresh';
        throw refusal('cursor-expired', detail);
      }

      const page: EventPage = { events: [], cursor: cursor ?? `${oldest}-0` };
      for (let lines = 0; ; batches = await readFrom(number + 1)) {
        for (const batch of batches) {
          // A prune has overtaken this read, which the next one will report.
          if (numberBefore(batch) > number) return page;
          for (const event of eventsAfter(number, batch)) {
            page.events.push(event);
            page.cursor = event.cursor;
            lines += linesOf(event);
            if (page.events.length === limit || lines >= LINES_PER_PAGE) return page;
          }
          number = batch.last;
        }
        if (number >= newest || batches.length === 0) return page;
      }
    },

    async latest(count) {
      const { events: newest, orders } = await openState();
      const before = Math.max(0, newest - count);
      const batches = await store.events(inventory, before + 1, Math.max(1, newest));
      const events = batches.flatMap((batch) => eventsAfter(before, batch)).slice(-count);
      return { events, cursor: events.at(-1)?.cursor ?? `${newest}-0`, ordersPlaced: orders };
    },
  };
}
