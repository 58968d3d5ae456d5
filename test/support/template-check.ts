import { loadAwsServiceSpecSync } from '@aws-cdk/aws-service-spec';

const spec = loadAwsServiceSpecSync();
const specOf = (type) => spec.lookup('resource', 'cloudFormationType', 'equals', type)[0];

const PSEUDO_PARAMETER = /^AWS::(AccountId|NoValue|Partition|Region|StackId|StackName|URLSuffix)$/;
const RESOURCE_KEYS = ['Type', 'Properties', 'DependsOn', 'DeletionPolicy', 'UpdateReplacePolicy'];
const MAX_DYNAMIC_REFERENCES = 60;

const isObject = (value) => Object(value) === value && !Array.isArray(value);
const isIntrinsic = (value) => isObject(value) && /^(Ref|Fn::\w+)$/.test(Object.keys(value));

/** What CloudFormation's resource specification has against a template. */
export function problemsIn(template) {
  const { Resources, Outputs } = template;
  const problems = [];
  const needs = {};
  for (const [name, resource] of Object.entries(Resources)) {
    const known = specOf(resource.Type);
    if (known) problems.push(...checkFields(name, resource.Properties ?? {}, known.properties));
    else problems.push(`${name}: unknown type`);
    for (const key of Object.keys(resource))
      if (!RESOURCE_KEYS.includes(key)) problems.push(`${name}.${key}: unknown`);
    needs[name] = [...referencesIn(resource), ...[resource.DependsOn ?? []].flat().map((each) => [each])];
  }

  for (const [name, references] of Object.entries({ ...needs, Outputs: referencesIn(Outputs) })) {
    for (const [target, attribute] of references) {
      if (!Resources[target] && !PSEUDO_PARAMETER.test(target))
        problems.push(`${name}: refers to no ${target}`);
      else if (attribute && !specOf(Resources[target].Type)?.attributes[attribute])
        problems.push(`${name}: ${target} has no ${attribute}`);
    }
    const reached = new Set(references.map(([target]) => target));
    for (const each of reached) for (const [target] of needs[each] ?? []) reached.add(target);
    if (reached.has(name)) problems.push(`${name}: depends on itself`);
  }
  if (JSON.stringify(template).split('{{resolve:').length - 1 > MAX_DYNAMIC_REFERENCES)
    problems.push('too many dynamic references');
  return problems;
}

function referencesIn(value) {
  if (Object(value) !== value) return [];
  if (value.Ref) return [[value.Ref]];
  if (value['Fn::GetAtt']) return [value['Fn::GetAtt']];
  if (value['Fn::Sub'])
    return [...value['Fn::Sub'].matchAll(/\$\{([\w:]+)\.?(.*?)\}/g)].map((match) => match.slice(1));
  return Object.values(value).flatMap(referencesIn);
}

function checkFields(path, value, fields) {
  if (!isObject(value)) return [`${path}: is not an object`];
  return [...new Set([...Object.keys(value), ...Object.keys(fields)])].flatMap((key) => {
    if (!fields[key]) return `${path}.${key}: unknown`;
    if (value[key] === undefined) return fields[key].required ? `${path}.${key}: is required` : [];
    return checkValue(`${path}.${key}`, value[key], fields[key].type);
  });
}

function checkValue(path, value, { type, element, types, reference, allowedValues }) {
  if (isIntrinsic(value) || type === 'json') return [];
  const unless = (isRight) => (isRight ? [] : [`${path}: is not a valid ${type}`]);
  const eachOf = () =>
    Object.entries(value).flatMap(([key, each]) => checkValue(`${path}.${key}`, each, element));
  if (type === 'ref') return checkFields(path, value, spec.get('typeDefinition', reference.$ref).properties);
  if (type === 'tag')
    return checkFields(path, value, {
      Key: { type: { type: 'string' }, required: true },
      Value: { type: { type: 'string' } },
    });
  if (type === 'union') return unless(types.some((each) => checkValue(path, value, each).length === 0));
  if (type === 'array') return Array.isArray(value) ? eachOf() : unless(false);
  if (type === 'map') return isObject(value) ? eachOf() : unless(false);
  return unless(
    typeof value === (type === 'integer' ? 'number' : type) && (allowedValues?.includes(value) ?? true),
  );
}
