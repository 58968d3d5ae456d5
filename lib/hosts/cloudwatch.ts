import { Metrics, MetricUnit } from '@aws-lambda-powertools/metrics';
import type { Api } from '../http/api.ts';

/** Marks fields of the request's log line as metrics, in CloudWatch's embedded metric format. */
export function cloudWatchMetrics(service: string): Api['measure'] {
  // The values are in the line already, so the directive is built once rather than for every request.
  const withoutLock = directive(service, { durationMs: MetricUnit.Milliseconds });
  const withLock = directive(service, {
    durationMs: MetricUnit.Milliseconds,
    lockWaitMs: MetricUnit.Milliseconds,
    groupSize: MetricUnit.Count,
  });
  return ({ groupSize }) => ({
    service,
    _aws: { Timestamp: Date.now(), CloudWatchMetrics: groupSize === undefined ? withoutLock : withLock },
  });
}

function directive(
  serviceName: string,
  units: Record<string, (typeof MetricUnit)[keyof typeof MetricUnit]>,
): object {
  const metrics = new Metrics({ namespace: 'stocklock', serviceName });
  metrics.addDimension('outcome', 'any');
  for (const [field, unit] of Object.entries(units)) metrics.addMetric(field, unit, 0);
  return metrics.serializeMetrics()._aws.CloudWatchMetrics;
}
