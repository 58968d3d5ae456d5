import { execFileSync } from 'node:child_process';
import { chmodSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { BUILT_CLI, ROOT } from './bundle.ts';

rmSync(join(ROOT, 'dist'), { recursive: true, force: true });
execFileSync('tsc', ['--project', 'scripts/tsconfig.build.json'], { cwd: ROOT, stdio: 'inherit' });
chmodSync(BUILT_CLI, 0o755);
