import { randomBytes } from 'node:crypto';
import { buffer } from 'node:stream/consumers';
import { NO_AWS } from '../../scripts/offline.ts';
import { certificate, tlsMysql, tlsRedis } from './certificates.ts';
import { httpApi, Lambda, listen } from './lambda.ts';
import { resourcesOf, unzip } from './package.ts';
import { problemsIn } from './template-check.ts';
import { lab } from './world.ts';

const READS = /^(Describe|Get|List|Validate)/;

function xml(value) {
  if (Array.isArray(value)) return value.map((each) => `<member>${xml(each)}</member>`).join('');
  if (Object(value) !== value) return String(value).replaceAll('&', '&amp;').replaceAll('<', '&lt;');
  return Object.entries(value)
    .map(([name, each]) => `<${name}>${xml(each)}</${name}>`)
    .join('');
}

/**
 * As much of an AWS account as `serverless deploy` and our own steps ask for, with one stack, on loopback. It checks
 * the template, keeps Lambda's rule for reservations, starts real databases for the stack, and runs its functions.
 */
export class Account {
  /** Every call that changes something. */
  changes = [];
  /** By name. */
  secrets = {};
  template;
  /** While this is set, it denies the calls that match. */
  denies;
  #files = new Map();
  #stack;
  #changeSet;
  #lambda;
  #servers = {};
  authority = certificate('amazon');

  constructor(quota) {
    this.quota = quota;
  }

  /** Returns the variables that point every AWS client here. */
  async open() {
    const url = await listen(async (request, response) => {
      const [status, body, headers] = await this.#answer(request, await buffer(request)).catch((error) => [
        500,
        error.stack,
      ]);
      response.writeHead(status, headers).end(body);
    });
    return { ...NO_AWS, AWS_ENDPOINT_URL: url, HOME: lab.folder, SLS_AWS_MONITORING_FREQUENCY: '1' };
  }

  /** By function, without the stack's name. */
  get reserved() {
    const functions = resourcesOf(this.template ?? { Resources: {} }, 'Lambda::Function');
    return Object.fromEntries(
      functions.map((each) => [
        each.FunctionName.replace(/^stocklock-\w+-/, ''),
        each.ReservedConcurrentExecutions,
      ]),
    );
  }

  async #answer({ method, url, headers }, body) {
    const service = headers.authorization.split('/')[3];
    const path = decodeURIComponent(url.split('?')[0]);
    const form = Object.fromEntries(new URLSearchParams(service === 's3' ? '' : String(body)));
    const call = `${service} ${form.Action ?? `${method} ${path}`}`;
    if (this.denies?.test(call))
      return [
        403,
        JSON.stringify({ message: `Not authorized to ${call}` }),
        { 'x-amzn-errortype': 'AccessDeniedException' },
      ];
    if (service === 'logs') return [200, '{"subscriptionFilters":[]}'];
    if (service === 'ecr') return [400, '{"__type":"RepositoryNotFoundException"}'];
    if (form.Action ? !READS.test(form.Action) : !['GET', 'HEAD'].includes(method)) this.changes.push(call);
    if (service === 'lambda') return this.#answerLambda(path, body);
    if (service === 's3') {
      if (method === 'PUT') this.#files.set(path.replace('/bucket/', ''), body);
      return [200, method === 'GET' ? xml({ ListBucketResult: { KeyCount: 0 } }) : ''];
    }
    const { Action } = form;
    const result = await this.#answerQuery(form);
    if (result) return [200, xml({ [`${Action}Response`]: { [`${Action}Result`]: result } })];
    return [
      400,
      xml({
        ErrorResponse: {
          Error: { Code: 'ValidationError', Message: `Stack with id ${form.StackName} does not exist` },
        },
      }),
    ];
  }

  async #answerLambda(path, body) {
    const [, , kind, name, action] = path.split('/');
    const json = (value) => [200, JSON.stringify(value)];
    if (kind === 'account-settings')
      return json({
        AccountLimit: {
          ConcurrentExecutions: this.quota,
          UnreservedConcurrentExecutions: this.#unreserved(this.template),
        },
      });
    const found =
      this.template &&
      resourcesOf(this.template, 'Lambda::Function').find(({ FunctionName }) => FunctionName === name);
    if (!found)
      return [404, '{"message":"Function not found"}', { 'x-amzn-errortype': 'ResourceNotFoundException' }];
    if (action === 'concurrency' && body.length > 0) Object.assign(found, JSON.parse(body));
    if (action !== 'invocations') return json({ ...found, Configuration: { LastModified: new Date(0) } });
    const { result, error } = await this.#lambda.invoke(name, JSON.parse(body));
    return error ? [...json({ errorMessage: error }), { 'x-amz-function-error': 'Unhandled' }] : json(result);
  }

  #unreserved(template = { Resources: {} }) {
    return resourcesOf(template, 'Lambda::Function').reduce(
      (left, each) => left - (each.ReservedConcurrentExecutions ?? 0),
      this.quota,
    );
  }

  async #answerQuery({ Action, StackName, TemplateBody, TemplateURL, ChangeSetType }) {
    if (Action === 'GetCallerIdentity')
      return { Account: '123456789012', Arn: 'arn:aws:iam::123456789012:root', UserId: 'root' };
    if (Action === 'CreateChangeSet') {
      const template = JSON.parse(TemplateBody ?? this.#files.get(TemplateURL.split('/bucket/')[1]));
      this.#changeSet = { template, type: ChangeSetType };
    }
    if (Action === 'ExecuteChangeSet') await this.#execute(StackName, this.#changeSet);
    const stack = this.#stack;
    if (Action === 'DescribeStacks')
      return stack && { Stacks: [{ StackName, StackStatus: 'UPDATE_COMPLETE', Outputs: stack.outputs }] };
    if (Action === 'DescribeStackEvents') return { StackEvents: stack.events };
    if (Action === 'DescribeStackResource') return { StackResourceDetail: { PhysicalResourceId: 'bucket' } };
    return { Status: 'CREATE_COMPLETE', StackId: StackName, StackResourceSummaries: [] };
  }

  async #execute(StackName, { template, type }) {
    // The worst order, in which every reservation rises before any falls.
    const unreserved = Object.entries(template.Resources).reduce((left, [name, { Properties }]) => {
      const [before, after] = [this.template?.Resources[name]?.Properties, Properties].map(
        (each) => each?.ReservedConcurrentExecutions ?? 0,
      );
      return left - Math.max(0, after - before);
    }, this.#unreserved(this.template));
    const [problem] =
      unreserved < Math.min(100, this.quota) ? ['Too little unreserved concurrency'] : problemsIn(template);
    const events = [problem ? 'FAILED' : 'COMPLETE', 'IN_PROGRESS'].map((status) => ({
      EventId: status,
      StackName,
      LogicalResourceId: StackName,
      ResourceType: 'AWS::CloudFormation::Stack',
      ResourceStatus: `${type}_${status}`,
      ResourceStatusReason: problem ?? '',
    }));
    this.#stack = { outputs: [], ...this.#stack, events };
    if (problem || type === 'CREATE') return;

    this.template = template;
    await this.#startDatabases();
    await this.#startFunctions();
    this.url ??= await httpApi(template, (name, event) => this.#lambda.invoke(name, event));
    const outputs = { HttpApiUrl: this.url, Choices: template.Outputs.Choices.Value };
    this.#stack.outputs = Object.entries(outputs).map(([OutputKey, OutputValue]) => ({
      OutputKey,
      OutputValue,
    }));
  }

  async #startDatabases() {
    for (const { Name, GenerateSecretString } of resourcesOf(this.template, 'SecretsManager::Secret'))
      this.secrets[Name] ??= randomBytes(GenerateSecretString.PasswordLength / 2).toString('hex');
    const { Mysql, MysqlSettings, Redis } = this.template.Resources;
    if (!Mysql) return;
    const server = certificate('server', this.authority);
    // A local server's start-up check does not speak TLS.
    const { require_secure_transport: _, ...settings } = MysqlSettings.Properties.Parameters;
    this.#servers.Mysql ??= await tlsMysql(server, {
      password: this.#resolve(Mysql.Properties.MasterUserPassword),
      args: Object.entries(settings).map(([name, value]) => `--${name}=${value}`),
    });
    this.#servers.Redis ??= await tlsRedis(server, {
      password: this.#resolve(Redis.Properties.AuthToken),
      args: ['--appendonly', 'no', '--rename-command', 'CONFIG', ''],
    });
  }

  async #startFunctions() {
    const functions = {};
    for (const { FunctionName, Code, Handler, Timeout, Environment } of resourcesOf(
      this.template,
      'Lambda::Function',
    )) {
      const env = { NODE_EXTRA_CA_CERTS: this.authority.cert };
      for (const [name, value] of Object.entries(Environment.Variables))
        env[name] = this.#resolve(value).replace('/var/runtime/ca-cert.pem', this.authority.cert);
      const { entry } = await unzip(this.#files.get(Code.S3Key), Handler);
      functions[FunctionName] = { entry, env, timeoutMs: Timeout * 1000 };
    }
    this.#lambda?.close();
    this.#lambda = new Lambda(functions);
  }

  #resolve(value) {
    const parts = (value['Fn::Join']?.[1] ?? [value]).map((part) => {
      if (part.Ref) return this.template.Resources[part.Ref].Properties.Name;
      const [server, attribute] = part['Fn::GetAtt'] ?? [];
      if (!server) return part;
      return attribute.endsWith('.Port') ? this.#servers[server].port : '127.0.0.1';
    });
    return parts
      .join('')
      .replace(/{{resolve:secretsmanager:(.+?):SecretString:(\w*):*}}/, (_, name, field) =>
        field ? this.secrets[name][field] : this.secrets[name],
      );
  }
}
