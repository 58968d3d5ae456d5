import * as v from 'valibot';
import { read } from '../command.ts';
import { eventSchema } from '../records.ts';
import { limitField } from '../rules/pages.ts';

const CURSOR_MESSAGE = 'must be a cursor from the feed, or "now"';

export const events = read({
  routeKey: 'GET /events',
  operationId: 'listEvents',
  summary: 'Read every change after a cursor, in the order of the commits',
  role: 'admin',
  fields: v.optional(
    v.strictObject({
      after: v.optional(
        v.pipe(v.string(CURSOR_MESSAGE), v.regex(/^(now|\d{1,15}-\d{1,15})$/, CURSOR_MESSAGE)),
      ),
      limit: limitField,
    }),
    {},
  ),
  result: v.pipe(v.strictObject({ events: v.array(eventSchema), cursor: v.string() }), v.title('EventPage')),
  answer: async ({ feed }, { after, limit }) =>
    after === 'now' ? { events: [], cursor: (await feed.latest(1)).cursor } : feed.after(after, limit),
});
