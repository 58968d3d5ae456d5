import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, relative } from 'node:path';
import { HTTP_FUNCTIONS, routesOf } from '../lib/http/routes.ts';
import { BUNDLES, bundleFunctions, ROOT } from './bundle.ts';
import { guardOfflinePorts } from './offline-guard.ts';

interface Serverless {
  service: {
    custom: { 'serverless-offline': { httpPort?: number } };
    provider: { environment?: object };
    functions: Record<string, { handler: string; package?: { patterns: string[] } }>;
  };
  extendConfiguration(path: string[], value: unknown): void;
}

/** Gives each function its routes and its bundle, so that `serverless` needs no step before it. */
export default class StocklockPlugin {
  readonly hooks: Record<string, () => unknown>;
  readonly #service: Serverless['service'];
  #stopDatabases?: () => Promise<void>;

  constructor(serverless: Serverless, options: { httpPort?: string }) {
    this.#service = serverless.service;
    for (const name of HTTP_FUNCTIONS) {
      const routes = [...routesOf(name).map(({ routeKey }) => routeKey), ...(name === 'status' ? ['*'] : [])];
      serverless.extendConfiguration(
        ['functions', name, 'events'],
        routes.map((httpApi) => ({ httpApi })),
      );
    }
    this.hooks = {
      'before:package:createDeploymentArtifacts': () => this.#bundle(BUNDLES),
      'before:deploy:function:packageFunction': () => this.#bundle(BUNDLES),
      'before:offline:start': () => this.#prepareOffline(options.httpPort),
      'before:offline:start:init': () => this.#prepareOffline(options.httpPort),
      'before:offline:start:end': () => this.#stopDatabases?.(),
    };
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
