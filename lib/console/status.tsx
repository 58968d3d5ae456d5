import { useLive } from './live.ts';
import { causeOf, Facts, Loaded, number, Panel, Quiet, type View } from './parts.tsx';
import type { Service } from './service.ts';

/** A health check rehearses a commit, so it is asked for less often than the rest. */
const HEALTH_EVERY_MS = 5000;
const STORE_NAMES = { mysql: 'MySQL', redis: 'Redis' };

export function Health({ service }: { service: Service }): View {
  const { value, error } = useLive(service.health, [service], HEALTH_EVERY_MS);
  const [tone, verdict, cause] = error
    ? ['bad', 'Failing', causeOf(error)]
    : value?.status === 'degraded'
      ? ['warning', 'Degraded', value.detail]
      : ['good', 'Healthy', value && `Stock is in ${STORE_NAMES[value.store]}, under ${value.strategy}`];
  return (
    <Panel title="Health" name="health">
      <div role="status">
        {cause && <p class={`verdict ${tone}`}>{verdict}</p>}
        <Quiet>{cause ? `${cause}.` : 'Loading…'}</Quiet>
      </div>
    </Panel>
  );
}

export function Lock({ service }: { service: Service }): View {
  return (
    <Panel title="Lock" name="lock">
      <Loaded live={useLive(service.locks, [service])}>
        {(locks) => {
          const holders = locks.flatMap(({ holder }) =>
            holder ? `${holder.host}, process ${holder.pid}` : [],
          );
          const waiting = locks.reduce((sum, { queueLength }) => sum + queueLength, 0);
          return <Facts facts={{ Holder: holders.join('; ') || 'Nobody', Waiting: number(waiting) }} />;
        }}
      </Loaded>
    </Panel>
  );
}
