import { CloudFormationClient, DescribeStacksCommand } from '@aws-sdk/client-cloudformation';
import {
  GetAccountSettingsCommand,
  GetFunctionConcurrencyCommand,
  LambdaClient,
  PutFunctionConcurrencyCommand,
  ResourceNotFoundException,
} from '@aws-sdk/client-lambda';
import { type Env, SettingError } from '../../lib/service/settings.ts';
import type { Choices } from './choices.ts';
import { type Reservations, totalOf } from './concurrency.ts';

export interface Deployed {
  url: string;
  choices: Choices;
}

/** A stack whose first deploy failed has no API, and counts as none. */
export async function deployedStack(stack: string, region: string): Promise<Deployed | undefined> {
  const reply = await new CloudFormationClient({ region })
    .send(new DescribeStacksCommand({ StackName: stack }))
    .catch((error: Error) => (error.message.endsWith('does not exist') ? undefined : Promise.reject(error)));
  const output = (key: string): string | undefined =>
    reply?.Stacks?.[0]?.Outputs?.find(({ OutputKey }) => OutputKey === key)?.OutputValue;
  const url = output('HttpApiUrl');
  return url ? { url, choices: JSON.parse(output('Choices') ?? '{}') } : undefined;
}

export interface Concurrency {
  quota: number;
  /** It includes what the stack's functions have reserved already. */
  available: number;
  reserved: Reservations;
}

export async function concurrencyFor(
  stack: string,
  functions: string[],
  region: string,
): Promise<Concurrency> {
  const lambda = new LambdaClient({ region });
  const { AccountLimit } = await lambda.send(new GetAccountSettingsCommand());
  const reserved: Reservations = {};
  for (const name of functions) {
    const reply = await lambda
      .send(new GetFunctionConcurrencyCommand({ FunctionName: `${stack}-${name}` }))
      .catch((error: unknown) =>
        error instanceof ResourceNotFoundException ? undefined : Promise.reject(error),
      );
    reserved[name] = reply?.ReservedConcurrentExecutions ?? 0;
  }
  const available = (AccountLimit?.UnreservedConcurrentExecutions ?? 0) + totalOf(reserved);
  return { quota: AccountLimit?.ConcurrentExecutions ?? 0, available, reserved };
}

export async function reserve(stack: string, reservations: Reservations, region: string): Promise<void> {
  const lambda = new LambdaClient({ region });
  for (const [name, count] of Object.entries(reservations))
    await lambda.send(
      new PutFunctionConcurrencyCommand({
        FunctionName: `${stack}-${name}`,
        ReservedConcurrentExecutions: count,
      }),
    );
}

/** Serverless reads these and the AWS SDK does not, so the checks and the deploy could reach different accounts. */
export function assertOneAccount(env: Env, stage: string): void {
  const names = [
    'DEFAULT_PROFILE',
    ...['PROFILE', 'ACCESS_KEY_ID'].map((name) => `${stage.toUpperCase()}_${name}`),
  ];
  const found = names.find((name) => env[`AWS_${name}`]);
  if (found) throw new SettingError(`AWS_${found}`, 'must not be set. Use AWS_PROFILE or AWS_ACCESS_KEY_ID');
}
