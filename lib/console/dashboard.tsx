import { useState } from 'preact/hooks';
import { Events } from './events.tsx';
import { ItemDialog } from './item-dialog.tsx';
import { Items } from './items.tsx';
import { useLive } from './live.ts';
import { OrderDialog, OrderSearch } from './orders.tsx';
import { Loaded, Panel, type View } from './parts.tsx';
import { RateChart } from './rate-chart.tsx';
import type { Service } from './service.ts';
import { Health, Lock } from './status.tsx';

export function Dashboard({ service }: { service: Service }): View {
  const { stock } = service;
  const [sku, openItem] = useState<string>();
  const [orderId, openOrder] = useState<string>();
  const activity = useLive(stock.activity, [stock]);
  return (
    <main class="dashboard">
      <Panel title="Orders a second" name="rate">
        <Loaded live={activity}>{(value) => <RateChart activity={value} />}</Loaded>
      </Panel>
      <div class="status">
        <Health service={service} />
        <Lock service={service} />
      </div>
      <Items stock={stock} onOpen={openItem} />
      <div class="side">
        <OrderSearch stock={stock} onOpen={openOrder} />
        <Events activity={activity} onItem={openItem} onOrder={openOrder} />
      </div>
      {sku && <ItemDialog stock={stock} sku={sku} onOrder={openOrder} onClose={() => openItem(undefined)} />}
      {orderId && <OrderDialog stock={stock} id={orderId} onClose={() => openOrder(undefined)} />}
    </main>
  );
}
