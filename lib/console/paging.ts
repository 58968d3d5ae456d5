import { useState } from 'preact/hooks';

/** Walks back and forth through a list that the API gives in pages. */
export function usePaging(): {
  cursor?: string;
  restart(): void;
  stepsTo(nextCursor: string | null): Record<string, (() => void) | undefined>;
} {
  const [cursors, setCursors] = useState<string[]>([]);
  return {
    cursor: cursors.at(-1),
    restart: () => setCursors([]),
    stepsTo: (next) => ({
      Previous: cursors.length > 0 ? () => setCursors(cursors.slice(0, -1)) : undefined,
      Next: next && next !== cursors.at(-1) ? () => setCursors([...cursors, next]) : undefined,
    }),
  };
}
