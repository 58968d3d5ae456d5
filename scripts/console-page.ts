import { hash } from 'node:crypto';
import { join } from 'node:path';
import { build } from 'esbuild';

const SOURCE = join(import.meta.dirname, '../lib/console');

/** The console as a module that exports one page, with its script and its style inside. */
export async function consolePageModule(): Promise<string> {
  const { outputFiles } = await build({
    entryPoints: { script: join(SOURCE, 'main.tsx'), style: join(SOURCE, 'style.css') },
    outdir: SOURCE,
    write: false,
    bundle: true,
    minify: true,
    format: 'esm',
    target: 'es2022',
    jsx: 'automatic',
    jsxImportSource: 'preact',
    tsconfigRaw: {},
    banner: { js: '/* With Preact, uPlot, Valibot and uuid, each under the MIT license. */' },
  });
  const [script = '', style = ''] = ['.js', '.css'].map(
    (ending) => outputFiles.find(({ path }) => path.endsWith(ending))?.text,
  );
  const only = (text: string): string => `'sha256-${hash('sha256', text, 'base64')}'`;
  const contentSecurityPolicy = [
    "default-src 'none'",
    `script-src ${only(script)}`,
    `style-src ${only(style)}`,
    "connect-src 'self'",
    'img-src data:',
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
  ].join('; ');
  const html = `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>stocklock</title>
<link rel="icon" href="data:,">
<style>${style}</style>
<body><noscript>The console needs JavaScript.</noscript><script type="module">${script}</script></body>
</html>
`;
  return `export const { html, contentSecurityPolicy } = ${JSON.stringify({ html, contentSecurityPolicy })};\n`;
}
