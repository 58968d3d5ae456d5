export { type AcquireOptions, acquire, type Keys, tryAcquire, withLock } from './acquire.ts';
export * from './backend.ts';
export type { Answer } from './batcher.ts';
export * from './errors.ts';
export { type GroupIdentity, grouped } from './group.ts';
export type { Lease } from './lease.ts';
export {
  type GroupedOptions,
  type LockContext,
  type LockedOptions,
  type LockOptions,
  lock,
  locked,
} from './middleware.ts';
export type { Call, Invocation, Policy } from './options.ts';
export { DEFERRED, type Serve } from './results.ts';
export { type ResumeOptions, resume } from './resume.ts';
