import '../../lib/cli/small-heap.ts';
import { LOOPBACK, readPort } from '../../lib/cli/ports.ts';
import { serve } from '../../lib/cli/serve.ts';
import { readKeys } from '../../lib/http/auth.ts';
import { openContender } from './index.ts';

// The host of `stocklock serve` around the contender that the first argument names. It runs until killed.
const { service, build } = await openContender(process.argv[2] ?? '', process.env);
await serve(service, {
  build,
  keys: readKeys(process.env, { isLocal: false }),
  port: readPort('PORT'),
  host: LOOPBACK,
  stopRequested: new Promise(() => {}),
});
