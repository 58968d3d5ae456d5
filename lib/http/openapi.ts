import { STATUS_CODES } from 'node:http';
import { toJsonSchema } from '@valibot/to-json-schema';
import * as v from 'valibot';
import { fieldsOf, isRead, subjectOf, subjectSchema } from '../stock/command.ts';
import { type ProblemCode, problemMembers, STATUS_OF } from '../stock/errors.ts';
import type { NamedRoute } from '../stock/interface.ts';
import { idempotencyKeySchema, inventoryOption } from '../stock/text.ts';
import { IN_QUERY, methodOf, pathOf } from './paths.ts';

const problem = v.strictObject({
  type: v.string(),
  title: v.string(),
  status: v.number(),
  code: v.picklist(Object.keys(STATUS_OF) as ProblemCode[]),
  detail: v.string(),
  ...v.omit(problemMembers, ['allow']).entries,
});

const SECURITY = { admin: [{ adminKey: [] }], checkout: [{ adminKey: [] }, { checkoutKey: [] }], none: [] };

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

const componentOf = ({ result, name }: NamedRoute): string => v.getTitle(result) ?? name;

const response = (
  status: number,
  mediaType: string,
  component: string,
  description = STATUS_CODES[status],
): [number, object] => [
  status,
  { description, content: { [mediaType]: { schema: { $ref: `#/components/schemas/${component}` } } } },
];

function responses(route: NamedRoute): object {
  const { status = 200, role } = route;
  const problems = [
    400,
    413,
    500,
    503,
    ...(role ? [401, 403, 404] : []),
    ...(isRead(route) ? [] : [409, 422, 504]),
    ...('after' in fieldsOf(route) ? [410] : []),
  ];
  return Object.fromEntries([
    ...(typeof status === 'number' ? [status] : [200, 201]).map((each) =>
      response(each, 'application/json', componentOf(route)),
    ),
    ...problems.map((each) => {
      const codes = Object.entries(STATUS_OF).flatMap(([code, its]) => (its === each ? code : []));
      return response(each, 'application/problem+json', 'Problem', codes.join(', '));
    }),
  ]);
}

function parameters(route: NamedRoute): object[] {
  const inQuery = { inventory: inventoryOption, ...(isRead(route) && fieldsOf(route)) };
  const list: object[] = Object.entries(inQuery).map(([name, schema]) => ({
    name,
    in: 'query',
    schema: jsonSchema(schema),
  }));
  const name = subjectOf(route);
  if (name) {
    const schema = jsonSchema(subjectSchema(name));
    const description = `Use it, with "${IN_QUERY}" in the path, for text that a gateway would split.`;
    list.push({ name, in: 'path', required: true, schema }, { name, in: 'query', description, schema });
  }
  if (!isRead(route))
    list.push({ name: 'Idempotency-Key', in: 'header', schema: jsonSchema(idempotencyKeySchema) });
  return list;
}

function requestBody(route: NamedRoute): object | undefined {
  if (isRead(route) || Object.keys(fieldsOf(route)).length === 0) return undefined;
  const { fields } = route;
  return {
    required: fields.type !== 'optional',
    content: { 'application/json': { schema: jsonSchema(fields) } },
  };
}

export function openApiDocument(routes: NamedRoute[]): object {
  const paths: Record<string, object> = {};
  const schemas: Record<string, object> = { Problem: jsonSchema(problem) };
  for (const route of routes) {
    const operation = {
      operationId: route.operationId ?? route.name,
      summary: route.summary,
      security: [
        ...SECURITY[route.role ?? 'none'],
        ...(route.role && isRead(route) ? [{ readKey: [] }] : []),
      ],
      parameters: parameters(route),
      requestBody: requestBody(route),
      responses: responses(route),
    };
    paths[pathOf(route)] = { ...paths[pathOf(route)], [methodOf(route).toLowerCase()]: operation };
    schemas[componentOf(route)] = jsonSchema(route.result);
  }
  const bearer = { type: 'http', scheme: 'bearer' };
  return {
    openapi: '3.1.0',
    info: { title: 'stocklock', version: '1' },
    paths,
    components: { schemas, securitySchemes: { adminKey: bearer, checkoutKey: bearer, readKey: bearer } },
  };
}
