import middy from '@middy/core';
import type { Context } from 'aws-lambda';
import { type LockBackend, locked } from 'stocklock';

type Refund = { orderId: string };
type Requested = Refund & { token: string };

interface Steps {
  request(event: Refund, context: Context): Promise<Requested>;
  record(event: Requested, context: Context): Promise<void>;
}

/** Two steps of a state machine. Nobody else gets the order's lock between them, for up to five minutes. */
export function refundSteps(
  backend: LockBackend,
  run: (step: keyof Steps, orderId: string) => Promise<void>,
): Steps {
  const key = ({ orderId }: Refund): string => `refund:${orderId}`;
  const token = (event: Requested): string => event.token;
  return {
    request: middy<Refund, Requested>().handler(
      locked({ backend, key, waitMs: 0 }, async ({ orderId }, { lock }) => {
        await run('request', orderId);
        return { orderId, token: await lock.handOver({ forMs: 300_000 }) };
      }),
    ),
    record: middy<Requested, void>().handler(
      locked({ backend, token }, ({ orderId }) => run('record', orderId)),
    ),
  };
}
