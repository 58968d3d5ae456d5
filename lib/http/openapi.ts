import { STATUS_CODES } from 'node:http';
import { toJsonSchema } from '@valibot/to-json-schema';
import type * as v from 'valibot';
import { STATUS_OF } from './problems.ts';
import { components, successes } from './responses.ts';
import { type Route, routes } from './routes.ts';
import { idempotencyKeySchema, SKU_IN_QUERY } from './validate.ts';

function jsonSchema(schema: v.GenericSchema): object {
  const { $schema: _, ...converted } = toJsonSchema(schema, {
    target: 'draft-2020-12',
    typeMode: 'input',
    ignoreActions: ['check'],
    // Text is measured in characters by a check, which states its limit as metadata.
    overrideAction: ({ valibotAction, jsonSchema: sofar }) =>
      valibotAction.type === 'metadata' ? { ...sofar, ...Reflect.get(valibotAction, 'metadata') } : undefined,
  });
  return converted;
}

const response = (
  status: number,
  mediaType: string,
  component: string,
  description = STATUS_CODES[status],
): [number, object] => [
  status,
  { description, content: { [mediaType]: { schema: { $ref: `#/components/schemas/${component}` } } } },
];

function problemResponses({ method, role }: Route): [number, object][] {
  const statuses = [
    400,
    413,
    500,
    503,
    ...(role ? [401, 403, 404] : []),
    ...(method === 'GET' ? [] : [409, 422, 504]),
  ];
  return statuses.map((status) => {
    const codes = Object.entries(STATUS_OF).flatMap(([code, its]) => (its === status ? code : []));
    return response(status, 'application/problem+json', 'Problem', codes.join(', '));
  });
}

function parameters({ method, path, params }: Route): object[] {
  const list: object[] = Object.entries(params.entries).map(([name, schema]) => {
    const isInPath = path.includes(`{${name}}`);
    return { name, in: isInPath ? 'path' : 'query', required: isInPath, schema: jsonSchema(schema) };
  });
  if (params.entries.sku) {
    const description = `The SKU, when the path has "${SKU_IN_QUERY}". Use it for SKUs that a gateway would split.`;
    list.push({ name: 'sku', in: 'query', description, schema: jsonSchema(params.entries.sku) });
  }
  if (method !== 'GET')
    list.push({ name: 'Idempotency-Key', in: 'header', schema: jsonSchema(idempotencyKeySchema) });
  return list;
}

export function openApiDocument(): object {
  const paths: Record<string, object> = {};
  for (const [operationId, route] of Object.entries<Route>(routes)) {
    const [component, ...statuses] = successes[operationId as keyof typeof routes];
    const operation = {
      operationId,
      summary: route.summary,
      security: { admin: [{ adminKey: [] }], checkout: [{ adminKey: [] }, { checkoutKey: [] }], none: [] }[
        route.role ?? 'none'
      ],
      parameters: parameters(route),
      requestBody: route.body && {
        required: true,
        content: { 'application/json': { schema: jsonSchema(route.body) } },
      },
      responses: Object.fromEntries([
        ...statuses.map((status) => response(status, 'application/json', component)),
        ...problemResponses(route),
      ]),
    };
    paths[route.path] = { ...paths[route.path], [route.method.toLowerCase()]: operation };
  }
  const bearer = { type: 'http', scheme: 'bearer' };
  return {
    openapi: '3.1.0',
    info: { title: 'stocklock', version: '1' },
    paths,
    components: {
      schemas: Object.fromEntries(
        Object.entries(components).map(([name, schema]) => [name, jsonSchema(schema)]),
      ),
      securitySchemes: { adminKey: bearer, checkoutKey: bearer },
    },
  };
}
