import { useRef, useState } from 'preact/hooks';
import type { CallOptions, Item, Stock, StockError } from '../http/client.ts';
import { countsOf, Notice } from './items.tsx';
import { Ledger } from './ledger.tsx';
import { useLive } from './live.ts';
import { Dialog, dateAndTime, Facts, Loaded, number, onFields, Trouble, type View } from './parts.tsx';

interface Props {
  stock: Stock;
  sku: string;
  onOrder(id: string): void;
  onClose(): void;
}

export function ItemDialog({ stock, sku, onOrder, onClose }: Props): View {
  const [changed, setChanged] = useState<Item>();
  const live = useLive(() => stock.getItem(sku), [stock, sku, changed]);
  return (
    <Dialog title={sku} onClose={onClose}>
      <Loaded live={live}>
        {(item) => (
          <>
            <Notice item={item} />
            <Facts facts={countsOf(item)} large />
            <Facts
              facts={{
                'Limit per customer': item.limitPerCustomer,
                'Sale starts': item.saleStartsAt && dateAndTime(item.saleStartsAt),
                'Sale ends': item.saleEndsAt && dateAndTime(item.saleEndsAt),
                Takes: item.takes.map((taken) => `${number(taken.quantity)} × ${taken.sku}`).join(', '),
              }}
            />
            <Controls stock={stock} item={item} onChanged={setChanged} />
            <Ledger stock={stock} item={item} onOrder={onOrder} />
          </>
        )}
      </Loaded>
    </Dialog>
  );
}

function Controls({
  stock,
  item,
  onChanged,
}: {
  stock: Stock;
  item: Item;
  onChanged(item: Item): void;
}): View {
  const { sku, paused } = item;
  const [outcome, setOutcome] = useState<string | StockError>('');
  const isBusy = useRef(false);
  /** A change that may have gone through keeps its key, so that sending it again cannot apply it twice. */
  const keysInDoubt = useRef(new Map<string, string | undefined>()).current;

  async function change(
    name: string,
    send: (options: CallOptions) => Promise<Item>,
    done: string,
  ): Promise<boolean> {
    if (isBusy.current) return false;
    isBusy.current = true;
    setOutcome('Sending…');
    try {
      onChanged(await send({ idempotencyKey: keysInDoubt.get(name) }));
      keysInDoubt.delete(name);
      setOutcome(done);
      return true;
    } catch (thrown) {
      const error = thrown as StockError;
      if (error.code === 'outcome-unknown') keysInDoubt.set(name, error.idempotencyKey);
      else if (error.status === 409) keysInDoubt.delete(name);
      setOutcome(error);
      return false;
    } finally {
      isBusy.current = false;
    }
  }

  const toggle = (): unknown =>
    change(
      `pause at ${item.version}`,
      (options) => stock.configureItem(sku, { paused: !paused }, options),
      paused ? 'The sale is resumed.' : 'The sale is paused.',
    );

  const adjust = onFields(async ({ units, reason }, form) => {
    const fields = { delta: Number(units), reason: reason || undefined };
    const done = `${fields.delta < 0 ? 'Removed' : 'Added'} ${number(Math.abs(fields.delta))}.`;
    if (await change(JSON.stringify(fields), (options) => stock.adjustItem(sku, fields, options), done))
      form.reset();
  });

  return (
    <div class="controls">
      <button type="button" onClick={toggle}>
        {paused ? 'Resume the sale' : 'Pause the sale'}
      </button>
      {!item.unlimited && (
        <form onSubmit={adjust}>
          <label>
            Units to add or remove
            <input name="units" type="number" placeholder="10 or -10" required />
          </label>
          <label>
            Reason
            <input name="reason" autocomplete="off" />
          </label>
          <button type="submit" class="primary">
            Adjust stock
          </button>
        </form>
      )}
      <p class="quiet" role="status">
        {typeof outcome === 'string' && outcome}
      </p>
      {typeof outcome !== 'string' && (
        <Trouble>
          {outcome.code === 'outcome-unknown'
            ? 'No answer came, so this may have been applied. It is safe to send the same change again from here'
            : outcome.message}
          .
        </Trouble>
      )}
    </div>
  );
}
