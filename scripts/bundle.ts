import { readdir, rm } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { type BuildOptions, build, type Plugin } from 'esbuild';
import { consolePageModule } from './console-page.ts';

export const ROOT = join(import.meta.dirname, '..');

export const BUILT_CLI = join(ROOT, 'dist/lib/cli/main.js');
export const BUNDLES = join(ROOT, 'dist/lambda');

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

/** Builds the page afresh, so that bundling needs no step before it. */
const consolePage: Plugin = {
  name: 'console-page',
  setup({ onResolve, onLoad }) {
    onResolve({ filter: /^#console-page$/ }, () => ({ path: 'page', namespace: 'console' }));
    onLoad({ filter: /./, namespace: 'console' }, async () => ({ contents: await consolePageModule() }));
  },
};

/** Each file of functions/ becomes <folder>/<name>/index.mjs, with its drivers in chunks beside it. */
export async function bundleFunctions(folder: string): Promise<void> {
  await rm(folder, { recursive: true, force: true });
  const bundle = (file: string): Promise<unknown> =>
    build({
      ...BUNDLE_OPTIONS,
      stdin: {
        contents: `import { handler } from './functions/${file}'; await handler.start?.(); export { handler };`,
        resolveDir: ROOT,
      },
      plugins: [consolePage],
      entryNames: 'index',
      outdir: join(folder, basename(file, '.ts')),
    });
  await Promise.all([
    ...(await readdir(join(ROOT, 'functions'))).map(bundle),
    build({ ...BUNDLE_OPTIONS, entryPoints: [join(ROOT, 'lib/cli/in-vpc.ts')], outdir: join(folder, 'cli') }),
  ]);
}
