import { describe } from 'node:test';
import { createClient } from '../../lib/http/client.ts';
import { KEYS } from '../../loadtest/client.ts';
import { httpContract } from '../support/http-contract.ts';
import { stockContract } from '../support/stock-contract.ts';
import { lab, urls } from '../support/world.ts';

await lab.service(urls);
const onRedis = { ...urls, STOCKLOCK_STORE: 'redis' };
const hosts = {
  'serverless-offline, MySQL store': await lab.offline(urls),
  'serverless-offline, Redis store': await lab.offline(onRedis),
  'stocklock serve, MySQL store': await lab.serve({ STOCKLOCK_MYSQL_URL: urls.STOCKLOCK_MYSQL_URL }),
  'stocklock serve, Redis store': await lab.serve(onRedis),
};

for (const [name, { port }] of Object.entries(hosts)) {
  describe(name, () => httpContract(port));
  describe(`the client on ${name}`, () =>
    stockContract((inventory) =>
      createClient({ url: `http://127.0.0.1:${port}`, key: KEYS.STOCKLOCK_ADMIN_KEY, inventory }),
    ));
}
