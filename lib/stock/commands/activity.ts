import * as v from 'valibot';
import { NO_FIELDS, read } from '../command.ts';
import { eventSchema } from '../records.ts';

const LATEST_EVENTS = 20;

/** Its cost does not grow with the sale, as following the feed would. */
export const activity = read({
  routeKey: 'GET /activity',
  operationId: 'getActivity',
  summary: 'Count the orders that have been placed, and list the latest events',
  role: 'admin',
  fields: NO_FIELDS,
  result: v.pipe(
    v.strictObject({ ordersPlaced: v.number(), events: v.array(eventSchema) }),
    v.title('Activity'),
  ),
  async answer({ feed }) {
    const { ordersPlaced, events } = await feed.latest(LATEST_EVENTS);
    return { ordersPlaced, events };
  },
});
