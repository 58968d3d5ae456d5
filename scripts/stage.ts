import { InvokeCommand, LambdaClient } from '@aws-sdk/client-lambda';
import * as v from 'valibot';
import { LOOPBACK } from '../lib/cli/ports.ts';
import type { HttpEvent, HttpResponse } from '../lib/http/api.ts';
import { health } from '../lib/http/status.ts';
import { NO_AWS } from './offline.ts';

export const DEFAULT_STAGE = 'dev';
export const DEFAULT_REGION = process.env.AWS_REGION ?? 'us-east-1';

/** It goes into the database's name, which RDS allows no more than this. */
export const stageName = v.pipe(
  v.string(),
  v.regex(/^[a-z\d]+(-[a-z\d]+)*$/i, 'must be letters and digits, with single hyphens between them'),
);

/** The functions of one stage, on AWS or under serverless-offline. */
export class Stage {
  readonly #client: LambdaClient;
  readonly #name: string;

  constructor(name: string, client: LambdaClient) {
    this.#name = name;
    this.#client = client;
  }

  static deployed(name: string, region: string): Stage {
    return new Stage(name, new LambdaClient({ region }));
  }

  static offline(lambdaPort: number): Stage {
    const credentials = {
      accessKeyId: NO_AWS.AWS_ACCESS_KEY_ID,
      secretAccessKey: NO_AWS.AWS_SECRET_ACCESS_KEY,
    };
    const endpoint = `http://${LOOPBACK}:${lambdaPort}`;
    return new Stage(
      DEFAULT_STAGE,
      new LambdaClient({ region: DEFAULT_REGION, endpoint, credentials, maxAttempts: 1 }),
    );
  }

  async invoke<Result>(functionKey: string, event: object = {}): Promise<Result> {
    const FunctionName = `stocklock-${this.#name}-${functionKey}`;
    const reply = await this.#client
      .send(new InvokeCommand({ FunctionName, Payload: JSON.stringify(event) }))
      .catch((cause: unknown) => {
        throw new Error(`Could not invoke ${FunctionName}`, { cause });
      });
    const result = JSON.parse(reply.Payload?.transformToString() || 'null');
    if (reply.FunctionError) throw new Error(`${FunctionName} failed: ${result?.errorMessage}`);
    return result;
  }

  /** The steps after `serverless deploy`. Rejects unless the stage ends up fully healthy. */
  async migrateAndCheck(): Promise<string> {
    const { applied } = await this.invoke<{ applied: number }>('migrate');
    const event: HttpEvent = {
      routeKey: health.routeKey,
      headers: {},
      isBase64Encoded: false,
      requestContext: { http: { sourceIp: LOOPBACK } },
    };
    const { body } = await this.invoke<HttpResponse>('status', event);
    if (JSON.parse(body).status !== 'ok') throw new Error(`The stage is not healthy: ${body}`);
    return `Migrations applied: ${applied}. Health: ${body}`;
  }
}
