import assert from 'node:assert/strict';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { test } from 'node:test';
import JSZip from 'jszip';
import { methodOf, pathOf } from '../../lib/http/paths.ts';
import { allRoutes } from '../../lib/http/routes.ts';
import { deduct, getOrder, hold, setItem } from '../../lib/stock/commands/index.ts';
import { KEYS } from '../../loadtest/client.ts';
import { NO_AWS, SERVERLESS } from '../../scripts/offline.ts';
import { Stage } from '../../scripts/stage.ts';
import { node } from '../support/commands.ts';
import { open } from '../support/locks.ts';
import { emptyDatabase, lab, redis, sql, until, urls } from '../support/world.ts';

const NOWHERE = { ...NO_AWS, AWS_ENDPOINT_URL: 'http://127.0.0.1:1', HOME: lab.folder };
const env = { ...urls, ...KEYS, STOCKLOCK_MYSQL_URL: await emptyDatabase() };
const output = lab.path('package');
const packaging = await node(SERVERLESS, ['package', '--stage', 'prod', '--package', output], {
  env: {
    ...env,
    ...NOWHERE,
    STOCKLOCK_HAS_READ_KEY: 'yes',
    STOCKLOCK_SUBNET_IDS: 'subnet-1,subnet-2',
    STOCKLOCK_SECURITY_GROUP_IDS: 'sg-1',
  },
});
assert.equal(packaging.code, 0, packaging.stdout + packaging.stderr);
const templateText = readFileSync(join(output, 'cloudformation-template-update-stack.json'), 'utf8');
const { Resources } = JSON.parse(templateText);
const resources = (type) =>
  Object.values(Resources)
    .filter(({ Type }) => Type === `AWS::${type}`)
    .map(({ Properties }) => Properties);

const unpacked = {};
for (const { FunctionName, Handler } of resources('Lambda::Function')) {
  const name = FunctionName.replace('stocklock-prod-', '');
  const folder = lab.path(name);
  const zip = await JSZip.loadAsync(readFileSync(join(output, `${name}.zip`)));
  unpacked[name] = { entry: join(folder, Handler.replace('.handler', '.mjs')), text: '' };
  for (const file of zip.file(/./)) {
    const text = await file.async('string');
    mkdirSync(dirname(join(folder, file.name)), { recursive: true });
    writeFileSync(join(folder, file.name), text);
    unpacked[name].text += text;
  }
}

async function invoke(name, event, settings = env) {
  const runtime = `
    const { handler } = await import(${JSON.stringify(unpacked[name].entry)});
    const context = { functionName: '${name}', awsRequestId: 'request-1', getRemainingTimeInMillis: () => 25000 };
    console.error(JSON.stringify(await handler(${JSON.stringify(event)}, context)));
    process.exitCode = 0;
    setTimeout(process.exit, 50);`;
  const { code, stdout, stderr } = await node('--input-type=module', ['--eval', runtime], {
    cwd: lab.folder,
    env: settings,
  });
  return code === 0 ? { result: JSON.parse(stderr), log: stdout } : { error: stderr };
}

/** Through the function that the template routes it to, with the event that an HTTP API sends. */
async function gateway(route, pathParameters, body) {
  const key = route.routeKey;
  const integration = resources('ApiGatewayV2::Route').find(({ RouteKey }) => RouteKey === key).Target[
    'Fn::Join'
  ][1][1].Ref;
  const { FunctionName } =
    Resources[Resources[integration].Properties.IntegrationUri['Fn::GetAtt'][0]].Properties;
  const path = pathOf(route).replace(/{(\w+)}/, (_, name) => pathParameters[name]);
  const { result, log } = await invoke(FunctionName.replace('stocklock-prod-', ''), {
    version: '2.0',
    routeKey: key,
    rawPath: path,
    rawQueryString: '',
    headers: {
      authorization: `Bearer ${KEYS.STOCKLOCK_ADMIN_KEY}`,
      'content-type': 'application/x-www-form-urlencoded',
      host: 'api.example',
    },
    requestContext: {
      http: { method: methodOf(route), path, protocol: 'HTTP/1.1', sourceIp: '192.0.2.1' },
      requestId: 'abc=',
      routeKey: key,
      stage: '$default',
    },
    pathParameters,
    body: body && Buffer.from(JSON.stringify(body)).toString('base64'),
    isBase64Encoded: Boolean(body),
  });
  return { status: result.statusCode, body: JSON.parse(result.body), log };
}

test('the template has the declared routes and no others', () => {
  const declared = [
    '$default',
    'GET /console',
    'HEAD /console',
    ...allRoutes.map(({ routeKey }) => routeKey),
  ];
  assert.deepEqual(
    resources('ApiGatewayV2::Route')
      .map(({ RouteKey }) => RouteKey)
      .sort(),
    declared.sort(),
  );
});

test('functions run on arm64 Node 24 in the VPC, with bounded concurrency, logs that expire and no other rights', () => {
  for (const { Runtime, Architectures, VpcConfig, ReservedConcurrentExecutions } of resources(
    'Lambda::Function',
  )) {
    assert.deepEqual(
      [Runtime, Architectures, ReservedConcurrentExecutions > 0],
      ['nodejs24.x', ['arm64'], true],
    );
    assert.deepEqual(VpcConfig.SubnetIds, { 'Fn::Split': [',', 'subnet-1,subnet-2'] });
  }
  assert.deepEqual(
    resources('Logs::LogGroup').map(({ RetentionInDays }) => RetentionInDays),
    Array(9).fill(30),
  );
  const actions = resources('IAM::Role')
    .flatMap(({ Policies }) => Policies)
    .flatMap(({ PolicyDocument }) => PolicyDocument.Statement)
    .flatMap(({ Action }) => Action);
  assert.deepEqual(new Set(actions.map((action) => action.split(':')[0])), new Set(['logs']));
  assert.deepEqual(
    resources('Events::Rule').map(({ ScheduleExpression }) => ScheduleExpression),
    ['rate(1 minute)'],
  );
  for (const { Dimensions } of resources('CloudWatch::Alarm'))
    assert.ok(Dimensions[0].Value.Ref in Resources);
  assert.equal(
    resources('CloudWatch::Alarm').filter(({ TreatMissingData }) => TreatMissingData === 'breaching').length,
    1,
  );
});

test('no secret of the shell that packaged it is in the template or the artifacts', () => {
  const everything = [
    templateText,
    readFileSync(join(output, 'serverless-state.json')),
    ...Object.values(unpacked).map(({ text }) => text),
  ].join();
  for (const secret of [...Object.values(KEYS), ...Object.values(urls).map((url) => new URL(url).password)])
    assert.ok(!everything.includes(secret));
  for (const { text } of Object.values(unpacked)) assert.ok(text.length < 3e6);
});

test('the console is in its own artifact, and in no other', async () => {
  assert.deepEqual(
    Object.keys(unpacked).filter((name) => unpacked[name].text.includes('uPlot')),
    ['console'],
  );
  assert.match((await invoke('console', {}, {})).result.body, /^<!doctype html>/);
});

test('a function refuses to start without keys, or with unresolved references', async () => {
  assert.match((await invoke('deduct-stock', {}, urls)).error, /STOCKLOCK_ADMIN_KEY: is required/);
  const { Variables } = resources('Lambda::Function')[0].Environment;
  assert.match(
    (await invoke('deduct-stock', {}, { ...Variables, ...urls })).error,
    /STOCKLOCK_ADMIN_KEY: is a secret reference/,
  );
});

test('each artifact, unzipped elsewhere, handles its real events', async () => {
  assert.deepEqual((await invoke('migrate', {})).result, { applied: 4 });
  const sku = { sku: 'mask' };
  const lines = [{ ...sku, quantity: 1 }];
  assert.equal((await gateway(setItem, sku, { available: 5 })).status, 201);
  const sale = await gateway(deduct, undefined, { lines });
  assert.equal((await gateway(getOrder, { id: sale.body.id })).body.lines[0].remaining, 4);
  for (const route of allRoutes)
    assert.notEqual(
      (
        await gateway(
          route,
          pathOf(route).includes('{id}')
            ? { id: 'x' }
            : pathOf(route).includes('{')
              ? { sku: 'x' }
              : undefined,
        )
      ).body.code,
      'unknown-route',
    );

  const record = JSON.parse(sale.log);
  const [{ Dimensions, Metrics }] = record._aws.CloudWatchMetrics;
  assert.deepEqual(
    [record.requestId, ...Dimensions[0].map((name) => record[name]).sort()],
    ['request-1', 'ok', 'stocklock'],
  );
  assert.deepEqual(
    Metrics.map(({ Name }) => `${Name} ${typeof record[Name]}`),
    ['durationMs number', 'lockWaitMs number', 'groupSize number'],
  );

  const held = await gateway(hold, undefined, { lines, ttlSeconds: 1 });
  await until(() => Date.now() > Date.parse(held.body.expiresAt));
  const schedule = {
    version: '0',
    'detail-type': 'Scheduled Event',
    source: 'aws.events',
    time: new Date().toISOString(),
    resources: [],
    detail: {},
  };
  assert.deepEqual((await invoke('reap', schedule)).result, {
    locks: 0,
    waiters: 0,
    holds: 1,
    receipts: 0,
    done: true,
    errors: [],
  });
});

test('the steps after `serverless deploy` migrate and check health, and fail on an unhealthy stage', async () => {
  const lockServer = await lab.redis();
  const url = await emptyDatabase();
  const { lambdaPort } = await lab.offline({ STOCKLOCK_MYSQL_URL: url, STOCKLOCK_REDIS_URL: lockServer.url });
  await sql.query(`DROP PROCEDURE ${url.split('/').at(-1)}.stocklock_commit_v2`);
  const stage = Stage.offline(lambdaPort);
  assert.match(await stage.migrateAndCheck(), /applied: 1.*"status":"ok"/);
  assert.match(
    (
      await node('scripts/reap.ts', ['--stage', 'dev'], {
        env: { ...NOWHERE, AWS_ENDPOINT_URL: `http://127.0.0.1:${lambdaPort}` },
      })
    ).stdout,
    /"done":true/,
  );
  await lockServer.daemon.stop();
  await assert.rejects(stage.migrateAndCheck(), /not healthy/);
  await assert.rejects(stage.invoke('reap'), /stocklock-dev-reap failed/);
});

test('the reaper function removes an expired lock and says so', async () => {
  const backend = open(redis.url);
  const dead = backend.request({
    key: 'dead',
    permits: 1,
    keepMs: 1,
    maxQueue: 0,
    holder: { host: 'gone', pid: 0 },
  });
  await dead.enter(1);
  assert.equal((await invoke('reap', {})).result.locks, 1);
});
