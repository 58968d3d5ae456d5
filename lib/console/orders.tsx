import { useState } from 'preact/hooks';
import type { Order, Stock, StockError } from '../http/client.ts';
import { useLive } from './live.ts';
import { usePaging } from './paging.ts';
import {
  Dialog,
  dateAndTime,
  Facts,
  Link,
  Loaded,
  number,
  onFields,
  Pager,
  Panel,
  Quiet,
  Table,
  type View,
} from './parts.tsx';

const PAGE = 10;
const SEARCH_EVERY_MS = 5000;

interface Props {
  stock: Stock;
  onOpen(id: string): void;
}

export function summaryOf({ lines: [first, ...others] }: Order): string {
  return `${first?.quantity} × ${first?.sku}${others.length > 0 ? ` and ${others.length} more` : ''}`;
}

export function OrderSearch({ stock, onOpen }: Props): View {
  const [text, setText] = useState('');
  return (
    <Panel title="Orders" name="orders">
      <form onSubmit={onFields(({ wanted = '' }) => setText(wanted.trim()))}>
        <input
          name="wanted"
          type="search"
          aria-label="Find an order"
          placeholder="Id, reference or customer"
          autocapitalize="off"
        />
        <button type="submit">Find</button>
      </form>
      {text && <Matches key={text} stock={stock} text={text} onOpen={onOpen} />}
    </Panel>
  );
}

/** Both searches go by the order's id, so one cursor serves them. */
async function search(
  stock: Stock,
  text: string,
  cursor?: string,
): Promise<{ orders: Order[]; nextCursor: string | null }> {
  const [byId, ...pages] = await Promise.all([
    stock
      .getOrder(text)
      .catch((error: StockError) => (error.code === 'unknown-order' ? undefined : Promise.reject(error))),
    stock.findOrders({ reference: text, cursor, limit: PAGE }),
    stock.findOrders({ customer: text, cursor, limit: PAGE }),
  ]);
  if (byId) return { orders: [byId], nextCursor: null };
  const [nextCursor = null] = pages.flatMap((page) => page.nextCursor ?? []).sort();
  const found = new Map(pages.flatMap(({ orders }) => orders).map((order) => [order.id, order]));
  const ids = [...found.keys()].filter((id) => nextCursor === null || id <= nextCursor).sort();
  return { orders: ids.map((id) => found.get(id) as Order), nextCursor };
}

function Matches({ stock, text, onOpen }: Props & { text: string }): View {
  const { cursor, stepsTo } = usePaging();
  return (
    <Loaded live={useLive(() => search(stock, text, cursor), [stock, cursor], SEARCH_EVERY_MS)}>
      {({ orders, nextCursor }) => (
        <>
          {orders.length === 0 && <Quiet>No order has that id, reference or customer.</Quiet>}
          <ul>
            {orders.map((order) => (
              <li key={order.id}>
                <span class="quiet">{order.status}</span>
                <Link name={summaryOf(order)} onOpen={() => onOpen(order.id)} />
              </li>
            ))}
          </ul>
          <Pager steps={stepsTo(nextCursor)} />
        </>
      )}
    </Loaded>
  );
}

export function OrderDialog({ stock, id, onClose }: { stock: Stock; id: string; onClose(): void }): View {
  return (
    <Dialog title="Order" onClose={onClose}>
      <Loaded live={useLive(() => stock.getOrder(id), [stock, id])}>
        {({ status, customer, reference, createdAt, expiresAt, lines }) => (
          <>
            <Facts
              facts={{
                Id: id,
                Status: status,
                Customer: customer,
                Reference: reference,
                Placed: dateAndTime(createdAt),
                'Held until': status === 'held' && expiresAt && dateAndTime(expiresAt),
              }}
            />
            <Table headings={['SKU', 'Quantity', 'Returned']}>
              {lines.map(({ sku, quantity, returned = 0 }) => (
                <tr key={sku}>
                  <th scope="row">{sku}</th>
                  <td>{number(quantity)}</td>
                  <td>{number(returned)}</td>
                </tr>
              ))}
            </Table>
          </>
        )}
      </Loaded>
    </Dialog>
  );
}
