import { execFileSync } from 'node:child_process';
import { chmodSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { BUILT_CLI, ROOT } from './bundle.ts';
import { consolePageModule } from './console-page.ts';

rmSync(join(ROOT, 'dist'), { recursive: true, force: true });
// The second is for `require`, which neither Lambda nor Jest lets load an ES module.
for (const project of ['build', 'require']) {
  execFileSync('tsc', ['--project', `scripts/tsconfig.${project}.json`], { cwd: ROOT, stdio: 'inherit' });
}
writeFileSync(join(ROOT, 'dist/cjs/package.json'), '{ "type": "commonjs" }\n');
writeFileSync(join(ROOT, 'dist/lib/console-page.js'), await consolePageModule());
chmodSync(BUILT_CLI, 0o755);
