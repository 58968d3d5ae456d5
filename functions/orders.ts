import type { Api, Endpoint } from '../lib/http/api.ts';
import { endpoint, writeEndpoint } from '../lib/http/endpoint.ts';
import { routes } from '../lib/http/routes.ts';
import { Reader } from '../lib/stock/reads.ts';
import { unknownOrder } from '../lib/stock/rules/decide.ts';
import { orderView } from '../lib/stock/views.ts';

export default (api: Api): Endpoint[] => [
  writeEndpoint(api, routes.confirmOrder, ({ params }) => ({ type: 'confirm', orderId: params.id })),
  writeEndpoint(api, routes.cancelOrder, ({ params }) => ({ type: 'cancel', orderId: params.id })),
  writeEndpoint(api, routes.returnLines, ({ params, body }) => ({
    type: 'return',
    orderId: params.id,
    ...body,
  })),

  endpoint(api, routes.getOrder, async ({ params: { inventory, id } }, context) => {
    const order = await new Reader(api, inventory, context).order(id);
    return order ? { value: orderView(order) } : unknownOrder(id);
  }),
];
