import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, relative } from 'node:path';
import { HTTP_FUNCTIONS, routesOf } from '../lib/http/routes.ts';
import { type Plan, readPlan, settingsFor } from './aws/plan.ts';
import { BUNDLES, bundleFunctions, ROOT } from './bundle.ts';
import { guardOfflinePorts } from './offline-guard.ts';
import { DEFAULT_STAGE } from './stage.ts';

interface Serverless {
  service: {
    custom: { 'serverless-offline': { httpPort?: number } };
    provider: { environment?: object };
    functions: Record<
      string,
      { handler: string; reservedConcurrency?: number; package?: { patterns: string[] } }
    >;
  };
  classes: { Error: ErrorConstructor };
  extendConfiguration(path: string[], value: unknown): void;
}

/** Gives each function its routes and its bundle, and the stack its databases, so that `serverless` needs no step before it. */
export default class StocklockPlugin {
  readonly hooks: Record<string, () => unknown>;
  readonly #service: Serverless['service'];
  #stopDatabases?: () => Promise<void>;

  constructor(serverless: Serverless, options: { httpPort?: string; stage?: string }) {
    this.#service = serverless.service;
    const plan = readPlan(process.env);
    for (const [path, value] of settingsFor(plan, options.stage ?? DEFAULT_STAGE))
      serverless.extendConfiguration(path, value);
    for (const name of HTTP_FUNCTIONS) {
      const routes = [...routesOf(name).map(({ routeKey }) => routeKey), ...(name === 'status' ? ['*'] : [])];
      serverless.extendConfiguration(
        ['functions', name, 'events'],
        routes.map((httpApi) => ({ httpApi })),
      );
    }
    const refuse = (reason: string): never => {
      throw new serverless.classes.Error(`Use \`npm run deploy\`, which ${reason}`);
    };
    this.hooks = {
      'before:package:initialize': () => this.#reserve(plan),
      'before:deploy:deploy': () =>
        plan.choices.own && !plan.fit && refuse('checks the account before it creates databases'),
      'before:deploy:function:initialize': () => refuse('also fills in the secrets'),
      'before:rollback:initialize': () =>
        plan.choices.own && refuse('keeps a restored database, where an old template would replace it'),
      'before:package:createDeploymentArtifacts': () => this.#bundle(BUNDLES),
      'before:offline:start': () => this.#prepareOffline(options.httpPort),
      'before:offline:start:init': () => this.#prepareOffline(options.httpPort),
      'before:offline:start:end': () => this.#stopDatabases?.(),
    };
  }

  #reserve({ fit }: Plan): void {
    if (!fit) return;
    for (const [name, definition] of Object.entries(this.#service.functions))
      definition.reservedConcurrency = fit.reserved?.[name];
  }

  async #bundle(folder: string): Promise<void> {
    await bundleFunctions(folder);
    for (const [name, definition] of Object.entries(this.#service.functions)) {
      const path = relative(ROOT, join(folder, name));
      Object.assign(definition, { handler: `${path}/index.handler`, package: { patterns: [`${path}/**`] } });
    }
  }

  async #prepareOffline(httpPort?: string): Promise<void> {
    // Nothing resolves the secret references here. The functions run in this process, and read its variables.
    this.#service.provider.environment = {};
    guardOfflinePorts(Number(httpPort ?? this.#service.custom['serverless-offline'].httpPort ?? 3000));
    const folder = mkdtempSync(join(tmpdir(), 'stocklock-offline-'));
    process.on('exit', () => rmSync(folder, { recursive: true, force: true }));
    const { prepareDatabases } = await import('../lib/cli/development.ts');
    const [{ env, stop }] = await Promise.all([prepareDatabases({ wantsDemo: false }), this.#bundle(folder)]);
    Object.assign(process.env, env);
    this.#stopDatabases = stop;
  }
}
