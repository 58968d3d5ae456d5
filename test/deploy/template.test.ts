import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { allRoutes } from '../../lib/http/routes.ts';
import { KEYS } from '../../loadtest/client.ts';
import { packaged, resourcesOf } from '../support/package.ts';
import { problemsIn } from '../support/template-check.ts';
import { urls } from '../support/world.ts';

const shell = { ...urls, ...KEYS };
const own = await packaged(shell);
const given = await packaged({
  ...shell,
  STOCKLOCK_HAS_READ_KEY: 'yes',
  STOCKLOCK_SUBNET_IDS: 'subnet-1,subnet-2',
  STOCKLOCK_SECURITY_GROUP_IDS: 'sg-1',
});

for (const [form, { template, artifacts, state }] of Object.entries({ own, given })) {
  describe(`with ${form} databases`, () => {
    const resources = (type) => resourcesOf(template, type);

    test("the template passes CloudFormation's resource specification", () => {
      assert.deepEqual(problemsIn(template), []);
    });

    test('it has the declared routes and no others', () => {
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
      const subnets =
        form === 'own'
          ? [{ Ref: 'SubnetA' }, { Ref: 'SubnetB' }]
          : { 'Fn::Split': [',', 'subnet-1,subnet-2'] };
      for (const { Runtime, Architectures, VpcConfig, ReservedConcurrentExecutions } of resources(
        'Lambda::Function',
      )) {
        assert.deepEqual(
          [Runtime, Architectures, ReservedConcurrentExecutions > 0, VpcConfig.SubnetIds],
          ['nodejs24.x', ['arm64'], true, subnets],
        );
      }
      assert.deepEqual(
        resources('Logs::LogGroup').map(({ RetentionInDays }) => RetentionInDays),
        Array(10).fill(30),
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
      assert.equal(
        resources('CloudWatch::Alarm').filter(({ TreatMissingData }) => TreatMissingData === 'breaching')
          .length,
        1,
      );
    });

    test('every password and key is a reference, and none from the shell is in the template or the artifacts', () => {
      const texts = Object.values(artifacts).map(({ text }) => text);
      const everything = [JSON.stringify(template), state, ...texts].join();
      for (const secret of [
        ...Object.values(KEYS),
        ...Object.values(urls).map((url) => new URL(url).password),
      ])
        assert.ok(!everything.includes(secret));
      for (const text of texts) assert.ok(text.length < 3e6);
      JSON.stringify(template, (key, value) => {
        if (/(_KEY|_URL|UserPassword|AuthToken)$/.test(key))
          assert.match(JSON.stringify(value), /{{resolve:secretsmanager:/);
        return value;
      });
    });
  });
}

test('the console is in its own artifact, and in no other', () => {
  assert.deepEqual(
    Object.keys(own.artifacts).filter((name) => own.artifacts[name].text.includes('uPlot')),
    ['console'],
  );
});

test("the stack's own databases are private and encrypted, and MySQL outlives the stack", () => {
  const types = (template) =>
    Object.values(template.Resources)
      .map(({ Type }) => Type)
      .join();
  assert.doesNotMatch(types(own.template), /InternetGateway|NatGateway|EC2::Route/);
  assert.doesNotMatch(types(given.template), /EC2|RDS|ElastiCache|SecretsManager/);
  const { Mysql, Redis } = own.template.Resources;
  const { StorageEncrypted, MultiAZ, PubliclyAccessible, DeleteAutomatedBackups } = Mysql.Properties;
  assert.deepEqual(
    [StorageEncrypted, MultiAZ, PubliclyAccessible, DeleteAutomatedBackups],
    [true, true, false, false],
  );
  assert.deepEqual([Mysql.DeletionPolicy, Mysql.UpdateReplacePolicy], ['Snapshot', 'Snapshot']);
  assert.equal(Redis.Properties.TransitEncryptionEnabled, true);
  assert.deepEqual(
    resourcesOf(own.template, 'EC2::SecurityGroupIngress').map((rule) => [
      rule.FromPort,
      rule.ToPort,
      rule.SourceSecurityGroupId.Ref,
    ]),
    [
      [3306, 3306, 'FunctionGroup'],
      [6379, 6379, 'FunctionGroup'],
    ],
  );
  assert.doesNotMatch(JSON.stringify(own.template), /0\.0\.0\.0\/0/);
});

test('the check finds each kind of mistake', () => {
  const broken = structuredClone(own.template);
  const { Mysql, Redis, Vpc, SubnetA, AlarmTopic } = broken.Resources;
  AlarmTopic.Type = 'AWS::SNS::Topik';
  Object.assign(Mysql.Properties, { MultiAz: true, MultiAZ: 'yes', DBSubnetGroupName: { Ref: 'Nothing' } });
  Redis.Properties.ReplicationGroupDescription = undefined;
  SubnetA.Properties.CidrBlock = { 'Fn::GetAtt': ['Vpc', 'Block'] };
  Vpc.DependsOn = 'SubnetB';
  assert.deepEqual(problemsIn(broken).sort(), [
    'AlarmTopic: unknown type',
    'Mysql.MultiAZ: is not a valid boolean',
    'Mysql.MultiAz: unknown',
    'Mysql: refers to no Nothing',
    'Redis.ReplicationGroupDescription: is required',
    'SubnetA: Vpc has no Block',
    'SubnetB: depends on itself',
    'Vpc: depends on itself',
  ]);
});
