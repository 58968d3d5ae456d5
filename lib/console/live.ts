import { useEffect, useState } from 'preact/hooks';
import { pause } from '../clock.ts';

/** The last value stays beside an error. With neither, it is still loading. */
export interface Live<Value> {
  value?: Value;
  error?: Error;
}

const EVERY_SECOND_MS = 1000;

/** Loads one request at a time while the tab can be seen, and starts afresh when one of `inputs` changes. */
export function useLive<Value>(
  load: () => Promise<Value>,
  inputs: unknown[],
  everyMs = EVERY_SECOND_MS,
): Live<Value> {
  const [live, setLive] = useState<Live<Value>>({});
  useEffect(() => {
    const leaving = new AbortController();
    const { signal } = leaving;
    async function poll(): Promise<void> {
      for (let isFirst = true; !signal.aborted; isFirst = false) {
        if (isFirst || !document.hidden) {
          const next: Live<Value> = await load().then(
            (value) => ({ value, error: undefined }),
            (error: Error) => ({ error }),
          );
          if (!signal.aborted) setLive((last) => (isFirst ? next : { ...last, ...next }));
        }
        await pause(everyMs, signal);
      }
    }
    poll();
    return () => leaving.abort();
  }, inputs);
  return live;
}
