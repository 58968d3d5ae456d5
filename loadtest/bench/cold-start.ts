import { join } from 'node:path';
import { build } from 'esbuild';
import { run } from '../../lib/local/process.ts';
import { BUNDLE_OPTIONS, bundleFunctions, ROOT } from '../../scripts/bundle.ts';
import { KEYS } from '../client.ts';
import { Lab } from '../lab.ts';

const RUNS = 21;
/** Loading does not connect, so nothing needs to listen there. */
const ENV = {
  ...KEYS,
  STOCKLOCK_STORE: 'mysql',
  STOCKLOCK_MYSQL_URL: 'mysql://user@127.0.0.1:1/shop',
  STOCKLOCK_REDIS_URL: 'redis://127.0.0.1:1',
};

async function loadMs(file: string): Promise<number> {
  const script = `const start = performance.now(); await import(${JSON.stringify(file)}); console.log(performance.now() - start);`;
  return Number(
    (await run(process.execPath, ['--input-type=module', '--eval', script], { env: ENV })).stdout,
  );
}

const median = (values: number[]): number => values.toSorted((a, b) => a - b)[values.length >> 1] as number;

/** In fresh processes, by turns. The function's time includes reading its settings and building its handler. */
export function coldStart(): Promise<void> {
  return Lab.run(async ({ folder }) => {
    await bundleFunctions(join(folder, 'functions'));
    const stdin = {
      contents: "export { default as mysql } from 'mysql2'; export { Redis } from 'ioredis';",
      resolveDir: ROOT,
    };
    await build({ ...BUNDLE_OPTIONS, stdin, entryNames: 'drivers', outdir: folder });
    const [ours, drivers]: [number[], number[]] = [[], []];
    while (ours.length < RUNS) {
      ours.push(await loadMs(join(folder, 'functions/deduct-stock/index.mjs')));
      drivers.push(await loadMs(join(folder, 'drivers.mjs')));
    }
    const ratio = (median(ours) / median(drivers)).toFixed(2);
    console.log(
      `deduct-stock ${median(ours).toFixed(0)} ms, its two drivers alone ${median(drivers).toFixed(0)} ms: ${ratio} times`,
    );
  });
}
