interface Serverless {
  service: { provider: { environment?: object } };
}

/**
 * Under serverless-offline nothing resolves the secret references in serverless.yml, so they are dropped
 * and the functions, which run in its process, read the shell's own variables.
 */
export default class OfflineEnvironment {
  readonly hooks: Record<string, () => void>;

  constructor({ service }: Serverless) {
    const dropReferences = (): void => {
      service.provider.environment = {};
    };
    this.hooks = { 'before:offline:start': dropReferences, 'before:offline:start:init': dropReferences };
  }
}
