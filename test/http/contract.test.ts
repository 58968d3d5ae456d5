import { describe } from 'node:test';
import { httpContract } from '../support/contract.ts';
import { lab, urls } from '../support/world.ts';

await lab.service(urls);
const hosts = {
  'serverless-offline, MySQL store': await lab.offline(urls),
  'serverless-offline, Redis store': await lab.offline({ STOCKLOCK_REDIS_URL: urls.STOCKLOCK_REDIS_URL }),
  'stocklock serve, MySQL store': await lab.serve({ STOCKLOCK_MYSQL_URL: urls.STOCKLOCK_MYSQL_URL }),
  'stocklock serve, Redis store': await lab.serve({ ...urls, STOCKLOCK_STORE: 'redis' }),
};

for (const [name, { port }] of Object.entries(hosts)) describe(name, () => httpContract(port));
