import assert from 'node:assert/strict';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import JSZip from 'jszip';
import { NO_AWS, SERVERLESS } from '../../scripts/offline.ts';
import { copyOfCheckout } from './checkout.ts';
import { node } from './commands.ts';
import { lab } from './world.ts';

export const NOWHERE = { ...NO_AWS, AWS_ENDPOINT_URL: 'http://127.0.0.1:1', HOME: lab.folder };

export const resourcesOf = ({ Resources }, type) =>
  Object.values(Resources)
    .filter(({ Type }) => Type === `AWS::${type}`)
    .map(({ Properties }) => Properties);

/** Returns the handler's file, and all of the artifact's text. */
export async function unzip(bytes, handler) {
  const folder = lab.path('artifact');
  const artifact = { entry: join(folder, handler.replace('.handler', '.mjs')), text: '' };
  for (const file of (await JSZip.loadAsync(bytes)).file(/./)) {
    const text = await file.async('string');
    mkdirSync(dirname(join(folder, file.name)), { recursive: true });
    writeFileSync(join(folder, file.name), text);
    artifact.text += text;
  }
  return artifact;
}

/** Runs `serverless package` for the stage prod. */
export async function packaged(env) {
  const output = lab.path('package');
  const { code, stdout, stderr } = await node(
    SERVERLESS,
    ['package', '--stage', 'prod', '--package', output],
    {
      cwd: copyOfCheckout(),
      env: { ...env, ...NOWHERE },
    },
  );
  assert.equal(code, 0, stdout + stderr);
  const read = (name) => readFileSync(join(output, name));
  const template = JSON.parse(read('cloudformation-template-update-stack.json'));
  const artifacts = {};
  for (const { FunctionName, Handler } of resourcesOf(template, 'Lambda::Function')) {
    const name = FunctionName.replace('stocklock-prod-', '');
    artifacts[name] = await unzip(read(`${name}.zip`), Handler);
  }
  return { template, artifacts, state: String(read('serverless-state.json')) };
}
