import { v7 as uuidv7 } from 'uuid';
import { getItem } from '../../lib/stock/commands/index.ts';
import { type Call, httpClient, order } from '../client.ts';
import { drive } from '../driver.ts';

// The crowd, in a process of its own. Each member has a connection, and asks again at once whatever it is told.

export interface Crowd {
  ports: number[];
  buyers: number;
  readers: number;
  seconds: number;
}

const { ports, buyers, readers, seconds }: Crowd = JSON.parse(process.argv[2] ?? '');
const answers: Record<string, number> = {};

const members = (count: number, name: string, call: () => Call): (() => Promise<void>)[] =>
  Array.from({ length: count }, (_, index) => {
    const { send } = httpClient(ports[index % ports.length] as number, 30_000, 1);
    return async () => {
      const ending = await send(call()).then(
        ({ statusCode }) => statusCode,
        ({ code }: NodeJS.ErrnoException) => code,
      );
      answers[`${name} ${ending}`] = (answers[`${name} ${ending}`] ?? 0) + 1;
    };
  });

const clients = [
  ...members(buyers, 'buyers', () => order([{ sku: 'hot', quantity: 1 }], uuidv7())),
  ...members(readers, 'readers', () => ({ route: getItem, params: { sku: 'hot' } })),
];
process.send?.('starting');
await drive({ clients, seconds });
process.send?.(answers, () => process.exit());
