import { readFileSync } from 'node:fs';
import { Pool } from 'undici';
import { acquire } from '../../lib/lock/index.ts';
import { KEYS } from '../../loadtest/client.ts';
import { CLI, node } from './commands.ts';
import { lab, unique, until, urls } from './world.ts';

export const lines = (...skus) => ({ lines: skus.map((sku) => ({ sku, quantity: 1 })) });
export const verdict = ({ status, body }) => (body.code ? `${status} ${body.code}` : String(status));
export const cli = (args, env) => node(CLI, args.split(' '), { env: { ...urls, ...env } });

/** A `stocklock serve` process of its own, with its schema in place unless `migrate` is false. */
export async function host(settings = {}, { migrate = true } = {}) {
  const env = { ...urls, STOCKLOCK_STORE: 'mysql', ...settings };
  const service = migrate ? await lab.service(env) : undefined;
  const instance = await lab.serve(env);
  const pool = new Pool(`http://127.0.0.1:${instance.port}`);
  lab.onClose(() => pool.destroy());

  async function send(request, body, headers) {
    const [method, path] = request.split(' ');
    const response = await pool.request({
      method,
      path,
      headers: { authorization: `Bearer ${KEYS.STOCKLOCK_ADMIN_KEY}`, ...headers },
      body: JSON.stringify(body),
    });
    const text = await response.body.text();
    return { status: response.statusCode, headers: response.headers, body: text && JSON.parse(text) };
  }

  /** Calls in one inventory. */
  function at(inventory) {
    const call = (request, body, headers) =>
      send(`${request}${request.includes('?') ? '&' : '?'}inventory=${inventory}`, body, headers);
    return {
      inventory,
      call,
      buy: (...skus) => call('POST /deduct-stock', lines(...skus)),
      async counts(sku) {
        const { available, held, sold } = (await call(`GET /items/${encodeURIComponent(sku)}`)).body;
        return `${available}/${held}/${sold}`;
      },
      /** Stops the inventory's queue until the lease is released. */
      async holdLock() {
        const backend = service.lockBackends.at(-1);
        const key = await service.stock.lockKey(inventory);
        const lease = await acquire({ backend, key });
        const untilQueued = (length) =>
          until(async () => (await backend.list([key]))[0]?.queueLength >= length);
        return { release: () => lease.release(), untilQueued };
      },
    };
  }

  /** A new inventory with this stock. */
  async function shop(stock) {
    const made = at(unique());
    await Promise.all(
      Object.entries(stock).map(([sku, available]) =>
        made.call(`PUT /items/${encodeURIComponent(sku)}`, { available }),
      ),
    );
    return made;
  }

  return { ...instance, env, service, send, at, shop, log: () => readFileSync(instance.logFile, 'utf8') };
}
