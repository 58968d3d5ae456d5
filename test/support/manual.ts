import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { ROOT } from '../../scripts/bundle.ts';
import { exec } from './commands.ts';

export function blocksOf(page, language) {
  const text = readFileSync(join(ROOT, page), 'utf8');
  return [...text.matchAll(/^( *)```(\w+)\n(.*?)^ *```/gms)]
    .filter((match) => match[2] === language)
    .map(([, indent, , code]) => code.replaceAll(new RegExp(`^${indent}`, 'gm'), ''));
}

/** The first block of the page that has this text. */
export function blockOf(page, text, language = 'sh') {
  const block = blocksOf(page, language).find((each) => each.includes(text));
  assert.ok(block, `${page} has no block with ${text}`);
  return block;
}

/** Runs commands as a reader would type them, and returns what they printed. */
export async function runShell(script, options) {
  const { code, stdout, stderr } = await exec('bash', ['-ec', script], options);
  assert.equal(code, 0, script + stdout + stderr);
  return stdout + stderr;
}

export const runBlock = (page, text, options) => runShell(blockOf(page, text), options);
