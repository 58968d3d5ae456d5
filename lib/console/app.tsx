import { useEffect, useMemo, useState } from 'preact/hooks';
import * as v from 'valibot';
import type { StockError } from '../http/client.ts';
import { DEFAULT_INVENTORY, inventorySchema } from '../stock/text.ts';
import { Dashboard } from './dashboard.tsx';
import { useLive } from './live.ts';
import { onFields, Quiet, Trouble, type View } from './parts.tsx';
import { openService } from './service.ts';

/** On Redis, listing inventories scans the server's keys. */
const INVENTORIES_EVERY_MS = 30_000;

function inventoryInUrl(): string | undefined {
  const name = new URLSearchParams(location.search).get('inventory');
  return v.is(inventorySchema, name) ? name : undefined;
}

export function App(): View {
  // The key lives here and nowhere else, so a reload forgets it.
  const [key, setKey] = useState('');
  const [chosen, choose] = useState(inventoryInUrl);
  const listing = useLive(
    async () => {
      const { inventories } = await openService(key, DEFAULT_INVENTORY).stock.listInventories({
        limit: 1000,
      });
      return { key, names: inventories.map(({ name }) => name) };
    },
    [key],
    INVENTORIES_EVERY_MS,
  );
  const { names = [] } = listing.value ?? {};
  const inventory = chosen ?? (names.includes(DEFAULT_INVENTORY) ? undefined : names[0]) ?? DEFAULT_INVENTORY;
  const service = useMemo(() => openService(key, inventory), [key, inventory]);
  useEffect(() => {
    document.title = `${inventory} · stocklock`;
    if (chosen) history.replaceState(null, '', `?inventory=${encodeURIComponent(chosen)}`);
  }, [inventory, chosen]);

  const { status } = Object(listing.error) as Partial<StockError>;
  if (status === 401 || status === 403) return <KeyForm wasRefused={key !== ''} onKey={setKey} />;
  // While the store is down, the dashboard's health says why.
  const isOpen = listing.value ? listing.value.key === key : listing.error !== undefined;
  if (!isOpen)
    return (
      <main class="gate">
        <Quiet>Loading…</Quiet>
      </main>
    );
  return (
    <>
      <header class="top">
        <h1>stocklock</h1>
        <label>
          Inventory
          <select value={inventory} onChange={({ currentTarget }) => choose(currentTarget.value)}>
            {[...new Set([...names, inventory])].map((name) => (
              <option key={name} value={name}>
                {name}
              </option>
            ))}
          </select>
        </label>
        {key && (
          <button type="button" onClick={() => location.reload()}>
            Forget key
          </button>
        )}
      </header>
      <Dashboard key={inventory} service={service} />
    </>
  );
}

function KeyForm({ wasRefused, onKey }: { wasRefused: boolean; onKey(key: string): void }): View {
  return (
    <main class="gate">
      <form class="panel" onSubmit={onFields(({ key = '' }) => onKey(key.trim()))}>
        <h1>stocklock</h1>
        <label>
          Admin key or read-only key
          <input name="key" type="password" autocomplete="off" pattern=" *[!-~]+ *" required />
        </label>
        <button type="submit" class="primary">
          Open the console
        </button>
        {wasRefused && <Trouble>That is neither the admin key nor the read-only key.</Trouble>}
        <Quiet>The key stays in this tab's memory until you close or reload it.</Quiet>
      </form>
    </main>
  );
}
