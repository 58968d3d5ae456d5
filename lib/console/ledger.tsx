import { useState } from 'preact/hooks';
import type { Item, Stock } from '../http/client.ts';
import { useLive } from './live.ts';
import { dateAndTime, Link, Loaded, Pager, Table, type View } from './parts.tsx';

const PAGE = 10;
/** Entries never change, so this only mends a read that failed. */
const RETRY_MS = 5000;

const signed = (delta: number): string =>
  delta ? delta.toLocaleString('en-US', { signDisplay: 'always' }) : '';

/** Newest first. It follows the item until the operator turns to older entries. */
export function Ledger({
  stock,
  item,
  onOrder,
}: {
  stock: Stock;
  item: Item;
  onOrder(id: string): void;
}): View {
  const [pinned, pin] = useState<number>();
  const newest = pinned ?? item.version;
  const before = Math.max(0, newest - PAGE);
  const page = useLive(
    async () => {
      const { entries } = await stock.ledger(item.sku, { cursor: String(before), limit: PAGE });
      return entries.filter(({ version }) => version <= newest).reverse();
    },
    [stock, item.sku, newest],
    RETRY_MS,
  );
  return (
    <>
      <h3>Ledger</h3>
      <Loaded live={page}>
        {(entries) => (
          <>
            <Table headings={['Change', 'Available', 'Held', 'Sold']}>
              {entries.map(({ version, at, type, orderId, reason, availableDelta, heldDelta, soldDelta }) => (
                <tr key={version}>
                  <th scope="row">
                    {orderId ? <Link name={type} onOpen={() => onOrder(orderId)} /> : type}
                    {reason && (
                      <>
                        : <bdi>{reason}</bdi>
                      </>
                    )}
                    <small>{dateAndTime(at)}</small>
                  </th>
                  <td>{signed(availableDelta)}</td>
                  <td>{signed(heldDelta)}</td>
                  <td>{signed(soldDelta)}</td>
                </tr>
              ))}
            </Table>
            <Pager
              steps={{
                Newer: pinned
                  ? () => pin(pinned + PAGE < item.version ? pinned + PAGE : undefined)
                  : undefined,
                Older: before > 0 && entries.at(-1)?.type !== 'carried' ? () => pin(before) : undefined,
              }}
            />
          </>
        )}
      </Loaded>
    </>
  );
}
