import { HTTP_FUNCTIONS, routesOf } from '../../lib/http/routes.ts';
import { type Choices, type OwnDatabases, SIZES } from './choices.ts';
import type { Fit } from './concurrency.ts';
import { BACKUP_DAYS, KEYS, STORAGE_GB } from './own-databases.ts';

/** However fast a function answers, Lambda starts no more requests than this on each instance. */
const REQUESTS_A_SECOND = 10;

const list = (heading: string, lines: string[]): string =>
  [heading, ...lines.map((line) => `  ${line}`)].join('\n');

function standingCosts({ size, multiAz, hasCache }: OwnDatabases): string[] {
  return [
    `RDS for MySQL on ${SIZES[size].mysql}, ${multiAz ? 'twice, in two zones' : 'in one zone'}`,
    `${STORAGE_GB} GB of storage that grows as needed, and ${BACKUP_DAYS} days of backups`,
    ...(hasCache ? [`ElastiCache for Valkey, one node of ${SIZES[size].cache}`] : []),
    'Passwords and keys in Secrets Manager',
  ];
}

export const billing = ({ own }: Choices): string =>
  [
    list('Billed all the time, also with no traffic:', [
      ...(own ? standingCosts(own) : []),
      'Three CloudWatch alarms',
    ]),
    list('Billed by use:', ['Lambda, API Gateway, and logs and metrics in CloudWatch']),
    'The prices for your region are at https://calculator.aws.',
  ].join('\n');

export function rates({ reserved, instances }: Fit): string {
  const rateOf = (count = instances): string =>
    `${(count * REQUESTS_A_SECOND).toLocaleString('en-US')} a second`;
  if (!reserved) return `All routes share ${instances} instances, and can reach ${rateOf()} together.`;
  return HTTP_FUNCTIONS.map((name) =>
    list(
      `The function ${name} can reach ${rateOf(reserved[name])} in all, on these routes:`,
      routesOf(name).map(({ routeKey }) => routeKey),
    ),
  ).join('\n');
}

export function limits(
  { reserved, instances, limitedBy }: Fit,
  { own, maxConnections }: Choices,
  quota: number,
  connectionsEach: number,
): string {
  const lines = [
    `The account's Lambda quota is ${quota}, and this stage will run up to ${instances} instances.`,
  ];
  if (!reserved) lines.push('That is too few to reserve any, so a crowd of buyers could keep confirms out.');
  if (limitedBy === 'quota')
    lines.push('For more, raise "Concurrent executions" in Service Quotas and deploy again.');
  if (limitedBy === 'connections')
    lines.push(
      `The database's ${maxConnections} connections allow no more. For more, pass a larger ${own ? '--size' : '--max-connections'}.`,
    );
  if (!maxConnections && connectionsEach > 0)
    lines.push(
      `They need ${instances * connectionsEach} MySQL connections. If yours allows fewer, pass --max-connections.`,
    );
  return lines.join('\n');
}

export function addresses(url: string, stage: string, region: string, { own }: Choices): string {
  const secrets = own ? KEYS.map((key) => `stocklock/${stage}/${key}-key`) : [`stocklock/${stage}`];
  return [
    `API:     ${url}`,
    `Console: ${url}/console`,
    list(
      'To read the keys:',
      secrets.map(
        (id) =>
          `aws secretsmanager get-secret-value --region ${region} --secret-id ${id} --query SecretString --output text`,
      ),
    ),
  ].join('\n');
}
