import { CloudFormationClient, DescribeStacksCommand } from '@aws-sdk/client-cloudformation';
import {
  GetAccountSettingsCommand,
  GetFunctionConcurrencyCommand,
  LambdaClient,
  ResourceNotFoundException,
} from '@aws-sdk/client-lambda';
import type { Choices } from './choices.ts';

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

/** `available` includes what these functions have reserved already. */
export async function concurrencyFor(
  functions: string[],
  region: string,
): Promise<{ quota: number; available: number }> {
  const lambda = new LambdaClient({ region });
  const { AccountLimit } = await lambda.send(new GetAccountSettingsCommand());
  let available = AccountLimit?.UnreservedConcurrentExecutions ?? 0;
  for (const FunctionName of functions) {
    const reply = await lambda
      .send(new GetFunctionConcurrencyCommand({ FunctionName }))
      .catch((error: unknown) =>
        error instanceof ResourceNotFoundException ? undefined : Promise.reject(error),
      );
    available += reply?.ReservedConcurrentExecutions ?? 0;
  }
  return { quota: AccountLimit?.ConcurrentExecutions ?? 0, available };
}
