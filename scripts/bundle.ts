import { readdir, rm } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { type BuildOptions, build } from 'esbuild';

export const ROOT = join(import.meta.dirname, '..');

export const BUILT_CLI = join(ROOT, 'dist/lib/cli/main.js');

export const BUNDLE_OPTIONS = {
  bundle: true,
  splitting: true,
  // Names stay, because stack traces need them.
  minifyWhitespace: true,
  minifySyntax: true,
  format: 'esm',
  platform: 'node',
  target: 'node20',
  outExtension: { '.js': '.mjs' },
  // The drivers are CommonJS, and require Node's own modules.
  banner: {
    js: "import { createRequire as requireFrom } from 'node:module'; const require = requireFrom(import.meta.url);",
  },
  logLevel: 'error',
} satisfies BuildOptions;

/** Each file of functions/ becomes dist/lambda/<name>/index.mjs, with its drivers in chunks beside it. */
export async function bundleFunctions(): Promise<void> {
  await rm(join(ROOT, 'dist/lambda'), { recursive: true, force: true });
  for (const file of await readdir(join(ROOT, 'functions'))) {
    const contents = `
      import define from './functions/${file}';
      import { startFunction } from './lib/hosts/lambda.ts';
      export const handler = await startFunction(define, process.env);`;
    await build({
      ...BUNDLE_OPTIONS,
      stdin: { contents, resolveDir: ROOT },
      entryNames: 'index',
      outdir: join(ROOT, 'dist/lambda', basename(file, '.ts')),
    });
  }
}
