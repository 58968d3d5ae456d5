import type { Writable } from 'node:stream';
import { type Logger, pino } from 'pino';

const MAX_BACKLOG_BYTES = 1024 * 1024;

/**
 * A line is written at once where there is room, because Lambda freezes the process right after its answer.
 * Where there is none, or the write fails, the line is lost and the sale goes on.
 */
export function createLog(level: string, output: Writable): Logger {
  let lostLines = 0;
  if (output.listenerCount('error') === 0) output.on('error', () => {});
  const log: Logger = pino(
    { level, base: undefined, formatters: { level: (label) => ({ level: label }) } },
    {
      write(line) {
        if (output.writableLength > MAX_BACKLOG_BYTES) {
          lostLines++;
          return;
        }
        output.write(line);
        if (lostLines === 0) return;
        const lost = { lostLines };
        lostLines = 0;
        log.warn(lost, 'The log was not being read');
      },
    },
  );
  return log;
}
