import { run } from '../../lib/local/process.ts';
import { DEFAULT_INVENTORY } from '../../lib/stock/text.ts';
import { BUILT_CLI } from '../../scripts/bundle.ts';
import { discrepancies, stockUp } from '../books.ts';
import { httpClient } from '../client.ts';
import { drive, timingOf } from '../driver.ts';
import { Lab } from '../lab.ts';
import { WORKLOADS } from './workloads.ts';

const SAMPLES = 10;
const CLIENTS = 64;

export function soak(seconds: number): Promise<void> {
  return Lab.run(async (lab) => {
    const env = {
      STOCKLOCK_MYSQL_URL: (await lab.mysql()).url,
      STOCKLOCK_REDIS_URL: (await lab.redis()).url,
    };
    const service = await lab.service(env);
    await stockUp(service, DEFAULT_INVENTORY, WORKLOADS.hot.items);
    const { port, daemon } = await lab.serve(env, undefined, BUILT_CLI);
    const { send, close } = httpClient(port);
    lab.onClose(close);

    let sold = 0;
    const buy = (): Promise<number> => WORKLOADS.hot.operate(send).then(() => sold++);
    for (let sample = 1; sample <= SAMPLES; sample++) {
      const { perSecond } = timingOf([
        await drive({ clients: Array(CLIENTS).fill(buy), seconds: seconds / SAMPLES }),
      ]);
      const { stdout: kilobytes } = await run('ps', ['-o', 'rss=', '-p', String(daemon.pid)]);
      console.log(
        `${(sample * seconds) / SAMPLES} s: ${Math.round(Number(kilobytes) / 1024)} MB, ${perSecond} orders a second`,
      );
    }
    const [problem] = await discrepancies(service, [DEFAULT_INVENTORY], sold);
    if (problem) throw new Error(problem);
    console.log(`${sold} sold, exactly`);
  });
}
