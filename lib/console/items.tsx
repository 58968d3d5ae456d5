import { useState } from 'preact/hooks';
import type { Item, Stock } from '../http/client.ts';
import { useLive } from './live.ts';
import { usePaging } from './paging.ts';
import { Link, Loaded, number, Pager, Panel, Quiet, Table, type View } from './parts.tsx';

const PAGE = 25;

/** Why the item itself does not sell, if there is a reason. */
function noticeOf({
  paused,
  saleStartsAt,
  saleEndsAt,
  unlimited,
  available,
  held,
  shortfall,
}: Item): string | false {
  if (paused) return 'Paused';
  if (shortfall > 0) return `${number(shortfall)} short`;
  if (saleStartsAt && Date.now() < Date.parse(saleStartsAt)) return 'Not started';
  if (saleEndsAt && Date.now() >= Date.parse(saleEndsAt)) return 'Ended';
  return !unlimited && available === 0 && (held > 0 ? 'Rest is held' : 'Sold out');
}

export function Notice({ item }: { item: Item }): View | null {
  const notice = noticeOf(item);
  return notice ? <span class="badge">{notice}</span> : null;
}

export const countsOf = ({ unlimited, available, held, sold }: Item): Record<string, string> => ({
  Available: unlimited ? 'Unlimited' : number(available),
  Held: number(held),
  Sold: number(sold),
});

export function Items({ stock, onOpen }: { stock: Stock; onOpen(sku: string): void }): View {
  const [prefix, setPrefix] = useState('');
  const { cursor, restart, stepsTo } = usePaging();
  const page = useLive(
    () => stock.listItems({ prefix: prefix || undefined, cursor, limit: PAGE }),
    [stock, prefix, cursor],
  );
  return (
    <Panel title="Items" name="items">
      <input
        type="search"
        aria-label="Find an item"
        placeholder="Find by the start of its SKU"
        autocapitalize="off"
        onInput={({ currentTarget }) => {
          setPrefix(currentTarget.value);
          restart();
        }}
      />
      <Loaded live={page}>
        {({ items, nextCursor }) => (
          <>
            {items.length === 0 && (
              <Quiet>
                {prefix
                  ? 'No SKU starts with that. Upper and lower case differ.'
                  : 'There are no items yet. Add some with stocklock import.'}
              </Quiet>
            )}
            {items.length > 0 && (
              <Table headings={['SKU', 'Available', 'Held', 'Sold']}>
                {items.map((item) => (
                  <tr key={item.sku}>
                    <th scope="row">
                      <Link name={item.sku} onOpen={() => onOpen(item.sku)} /> <Notice item={item} />
                      {!item.unlimited && (
                        <progress
                          aria-hidden="true"
                          value={item.sold}
                          max={item.available + item.held + item.sold || 1}
                        />
                      )}
                    </th>
                    {Object.entries(countsOf(item)).map(([name, count]) => (
                      <td key={name}>{count}</td>
                    ))}
                  </tr>
                ))}
              </Table>
            )}
            <Pager steps={stepsTo(nextCursor)} />
          </>
        )}
      </Loaded>
    </Panel>
  );
}
