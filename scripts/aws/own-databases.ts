import { hash } from 'node:crypto';
import { type OwnDatabases, SIZES } from './choices.ts';

// What the stack adds to serverless.yml when it is given no subnets.

export const STORAGE_GB = 20;
export const BACKUP_DAYS = 14;
export const KEYS = ['admin', 'checkout', 'read'];

const MYSQL_PORT = 3306;
const REDIS_PORT = 6379;

type Resources = Record<string, object>;

const ref = (name: string): object => ({ Ref: name });
const attribute = (name: string, path: string): object => ({ 'Fn::GetAtt': [name, path] });
const join = (...parts: unknown[]): object => ({ 'Fn::Join': ['', parts] });
const resource = (type: string, properties: object): object => ({
  Type: `AWS::${type}`,
  Properties: properties,
});

/** CloudFormation makes it, and fills it in where it is used, so it is in no template and on no laptop. */
const secret = (stage: string, name: string): object =>
  resource('SecretsManager::Secret', {
    Name: `stocklock/${stage}/${name}`,
    GenerateSecretString: { PasswordLength: 40, ExcludePunctuation: true },
  });
const revealed = (name: string): unknown[] => ['{{resolve:secretsmanager:', ref(name), ':SecretString:::}}'];

const SUBNETS = ['SubnetA', 'SubnetB'];

/** It has no gateway, so nothing in it can reach the internet or be reached from there. */
function network(): Resources {
  const subnets = SUBNETS.map((name, index) => [
    name,
    resource('EC2::Subnet', {
      VpcId: ref('Vpc'),
      CidrBlock: `10.77.${index}.0/24`,
      AvailabilityZone: { 'Fn::Select': [index, { 'Fn::GetAZs': '' }] },
    }),
  ]);
  const tcp = (port: number): object => ({ IpProtocol: 'tcp', FromPort: port, ToPort: port });
  const allowIn = (port: number): object =>
    resource('EC2::SecurityGroupIngress', {
      ...tcp(port),
      GroupId: ref('DatabaseGroup'),
      SourceSecurityGroupId: ref('FunctionGroup'),
    });
  return {
    Vpc: resource('EC2::VPC', {
      CidrBlock: '10.77.0.0/16',
      EnableDnsSupport: true,
      EnableDnsHostnames: true,
    }),
    ...Object.fromEntries(subnets),
    FunctionGroup: resource('EC2::SecurityGroup', {
      GroupDescription: 'The functions, which may reach only the databases',
      VpcId: ref('Vpc'),
      SecurityGroupEgress: [MYSQL_PORT, REDIS_PORT].map((port) => ({
        ...tcp(port),
        DestinationSecurityGroupId: ref('DatabaseGroup'),
      })),
    }),
    DatabaseGroup: resource('EC2::SecurityGroup', {
      GroupDescription: 'The databases, which only the functions may reach',
      VpcId: ref('Vpc'),
      // A group without an outbound rule gets one that allows everything.
      SecurityGroupEgress: [{ IpProtocol: '-1', CidrIp: '127.0.0.1/32' }],
    }),
    MysqlIngress: allowIn(MYSQL_PORT),
    RedisIngress: allowIn(REDIS_PORT),
  };
}

function mysql(stage: string, { size, multiAz, snapshot }: OwnDatabases): Resources {
  const name = `stocklock-${stage}`.toLowerCase();
  // With a fixed name, CloudFormation refuses any change that would replace the database with an empty one.
  const origin = snapshot
    ? {
        DBInstanceIdentifier: `${name}-${hash('sha256', snapshot).slice(0, 8)}`,
        DBSnapshotIdentifier: snapshot,
      }
    : {
        DBInstanceIdentifier: name,
        DBName: 'stocklock',
        MasterUsername: 'stocklock',
        StorageEncrypted: true,
        AllocatedStorage: String(STORAGE_GB),
      };
  return {
    MysqlPassword: secret(stage, 'mysql-password'),
    MysqlSubnets: resource('RDS::DBSubnetGroup', {
      DBSubnetGroupDescription: name,
      SubnetIds: SUBNETS.map(ref),
    }),
    MysqlSettings: resource('RDS::DBParameterGroup', {
      Description: 'Syncs every commit, and takes only TLS',
      Family: 'mysql8.4',
      Parameters: {
        innodb_flush_log_at_trx_commit: '1',
        sync_binlog: '1',
        require_secure_transport: '1',
        max_connections: String(SIZES[size].maxConnections),
      },
    }),
    Mysql: {
      DeletionPolicy: 'Snapshot',
      UpdateReplacePolicy: 'Snapshot',
      ...resource('RDS::DBInstance', {
        ...origin,
        Engine: 'mysql',
        EngineVersion: '8.4',
        DBInstanceClass: SIZES[size].mysql,
        MultiAZ: multiAz,
        StorageType: 'gp3',
        MaxAllocatedStorage: 1000,
        BackupRetentionPeriod: BACKUP_DAYS,
        DeleteAutomatedBackups: false,
        MasterUserPassword: join(...revealed('MysqlPassword')),
        PubliclyAccessible: false,
        DBParameterGroupName: ref('MysqlSettings'),
        DBSubnetGroupName: ref('MysqlSubnets'),
        VPCSecurityGroups: [ref('DatabaseGroup')],
      }),
    },
  };
}

/** One node is enough. It holds only the lock, and while it is down sales go on under the MySQL lock. */
const cache = (stage: string, { size }: OwnDatabases): Resources => ({
  RedisPassword: secret(stage, 'redis-password'),
  RedisSubnets: resource('ElastiCache::SubnetGroup', {
    Description: `stocklock-${stage}`,
    SubnetIds: SUBNETS.map(ref),
  }),
  Redis: resource('ElastiCache::ReplicationGroup', {
    ReplicationGroupDescription: `The lock of stocklock-${stage}`,
    Engine: 'valkey',
    CacheNodeType: SIZES[size].cache,
    NumCacheClusters: 1,
    AutomaticFailoverEnabled: false,
    TransitEncryptionEnabled: true,
    AtRestEncryptionEnabled: true,
    AuthToken: join(...revealed('RedisPassword')),
    CacheSubnetGroupName: ref('RedisSubnets'),
    SecurityGroupIds: [ref('DatabaseGroup')],
  }),
});

export interface StackPart {
  vpc: object;
  environment: Record<string, unknown>;
  resources: Resources;
}

export function ownDatabasesPart(stage: string, own: OwnDatabases): StackPart {
  const addressOf = (name: string, endpoint: string): unknown[] => [
    attribute(name, `${endpoint}.Address`),
    ':',
    attribute(name, `${endpoint}.Port`),
  ];
  const part: StackPart = {
    vpc: { subnetIds: SUBNETS.map(ref), securityGroupIds: [ref('FunctionGroup')] },
    environment: {
      STOCKLOCK_STORE: 'mysql',
      STOCKLOCK_MYSQL_URL: join(
        'mysql://stocklock:',
        ...revealed('MysqlPassword'),
        '@',
        ...addressOf('Mysql', 'Endpoint'),
        '/stocklock?ssl=true',
      ),
      // Lambda's bundle of Amazon's certificate authorities. Node trusts ElastiCache's by itself, but not those of RDS.
      STOCKLOCK_MYSQL_CA: '/var/runtime/ca-cert.pem',
      STOCKLOCK_REDIS_URL: own.hasCache
        ? join('rediss://:', ...revealed('RedisPassword'), '@', ...addressOf('Redis', 'PrimaryEndPoint'))
        : '',
      STOCKLOCK_REDIS_CA: '',
    },
    resources: { ...network(), ...mysql(stage, own), ...(own.hasCache && cache(stage, own)) },
  };
  for (const key of KEYS) {
    part.resources[`${key}Key`] = secret(stage, `${key}-key`);
    part.environment[`STOCKLOCK_${key.toUpperCase()}_KEY`] = join(...revealed(`${key}Key`));
  }
  return part;
}
