import { spawnSync } from 'node:child_process';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { gunzipSync, gzipSync } from 'node:zlib';

/** Lambda carries 6 MB each way, so files and output travel gzipped, as base64. */
export const MAX_PACKED_LENGTH = 6_000_000;

export interface CliRequest {
  args: string[];
  /** It takes the place of the argument at `position`. */
  file?: { position: number; packed: string };
}

export interface CliReply {
  exitCode: number;
  packedOutput: string;
  errors: string;
}

/** Invoked by `npm run cli`, because only a function can reach a database inside the VPC. */
export async function handler({ args, file }: CliRequest): Promise<CliReply> {
  const folder = mkdtempSync(join(tmpdir(), 'stocklock-'));
  const upload = join(folder, 'upload');
  try {
    if (file) writeFileSync(upload, gunzipSync(Buffer.from(file.packed, 'base64')));
    const { status, stdout, stderr, error } = spawnSync(
      process.execPath,
      [join(import.meta.dirname, 'in-vpc.mjs'), ...(file ? args.with(file.position, upload) : args)],
      { maxBuffer: 200_000_000 },
    );
    if (error) throw error;
    const packedOutput = gzipSync(stdout).toString('base64');
    if (packedOutput.length > MAX_PACKED_LENGTH) throw new Error('The output is more than Lambda can return');
    return { exitCode: status ?? 1, packedOutput, errors: String(stderr).slice(-100_000) };
  } finally {
    rmSync(folder, { recursive: true });
  }
}
