import type { Env } from '../../lib/service/settings.ts';
import { bringsDatabases, type Choices, ownDatabases } from './choices.ts';
import type { Fit } from './concurrency.ts';
import { ownDatabasesPart } from './own-databases.ts';

/** What `npm run deploy` has settled. It reaches the Serverless plugin as JSON in this variable. */
export const PLAN_VARIABLE = 'STOCKLOCK_PLAN';

export interface Plan {
  choices: Choices;
  /** Without it, the functions get what serverless.yml asks for. */
  fit?: Fit;
}

export function readPlan(env: Env): Plan {
  const text = env[PLAN_VARIABLE];
  return text ? JSON.parse(text) : { choices: bringsDatabases(env) ? {} : { own: ownDatabases(env) } };
}

/** The paths in serverless.yml that the databases add or replace, and their values. */
export function settingsFor({ choices }: Plan, stage: string): [path: string[], value: unknown][] {
  const remembered: [string[], unknown] = [
    ['resources', 'Outputs', 'Choices'],
    { Value: JSON.stringify(choices) },
  ];
  if (!choices.own) return [remembered];
  const { vpc, environment, resources } = ownDatabasesPart(stage, choices.own);
  const under = (path: string[], values: object): [string[], unknown][] =>
    Object.entries(values).map(([name, value]) => [[...path, name], value]);
  return [
    remembered,
    [['provider', 'vpc'], vpc],
    ...under(['provider', 'environment'], environment),
    ...under(['resources', 'Resources'], resources),
  ];
}
