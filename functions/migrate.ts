import type { Service } from '../lib/service/service.ts';

/** Invoked by `npm run deploy`, because only a function can reach a database inside the VPC. */
export default (service: Service) => async (): Promise<{ applied: number }> => ({
  applied: await service.migrate(),
});
