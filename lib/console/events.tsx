import { useState } from 'preact/hooks';
import type { StockEvent } from '../http/client.ts';
import type { Live } from './live.ts';
import { summaryOf } from './orders.tsx';
import { clockTime, Link, Loaded, Panel, Quiet, type View } from './parts.tsx';

const SHOWN = 10;

interface Props {
  activity: Live<{ events: StockEvent[] }>;
  onItem(sku: string): void;
  onOrder(id: string): void;
}

export function Events({ activity, onItem, onOrder }: Props): View {
  // The list stands still under the pointer or the keyboard's focus, or nothing in it could be opened.
  const [still, setStill] = useState<StockEvent[]>();
  return (
    <Panel title="Latest events" name="events">
      <Loaded live={activity}>
        {({ events }) => {
          const [stop, goOn] = [() => setStill(still ?? events), () => setStill(undefined)];
          if (events.length === 0) return <Quiet>Nothing has happened yet.</Quiet>;
          return (
            <ul
              onPointerEnter={stop}
              onPointerLeave={goOn}
              onFocusIn={({ target }) => (target as Element).matches(':focus-visible') && stop()}
              onFocusOut={({ currentTarget, relatedTarget }) =>
                currentTarget.contains(relatedTarget as Node) || goOn()
              }
            >
              {(still ?? events)
                .slice(-SHOWN)
                .reverse()
                .map(({ cursor, type, at, order, item }) => (
                  <li key={cursor}>
                    <time dateTime={at}>{clockTime(at)}</time>
                    <span>{type.replace('.', ' ')}</span>
                    {order && <Link name={summaryOf(order)} onOpen={() => onOrder(order.id)} />}
                    {item && <Link name={item.sku} onOpen={() => onItem(item.sku)} />}
                  </li>
                ))}
            </ul>
          );
        }}
      </Loaded>
    </Panel>
  );
}
