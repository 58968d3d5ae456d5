import { useEffect, useRef, useState } from 'preact/hooks';
import uPlot from 'uplot';
import { clockTime, Facts, number, type View } from './parts.tsx';

const WINDOW_SECONDS = 60;
/** Samples that are further apart, as after the tab was hidden, say nothing about any one second. */
const MAX_GAP_SECONDS = 5;
const HEIGHT = 150;

interface Sample {
  atSeconds: number;
  ordersPlaced: number;
  rate: number | null;
}

function withSample(samples: Sample[], ordersPlaced: number): Sample[] {
  const [atSeconds, last] = [Date.now() / 1000, samples.at(-1)];
  const isContinuous =
    last && atSeconds - last.atSeconds < MAX_GAP_SECONDS && ordersPlaced >= last.ordersPlaced;
  const rate = isContinuous
    ? Math.round((ordersPlaced - last.ordersPlaced) / (atSeconds - last.atSeconds))
    : null;
  const recent = samples.filter((sample) => atSeconds - sample.atSeconds <= WINDOW_SECONDS);
  return [...recent, { atSeconds, ordersPlaced, rate }];
}

function plotIn(box: HTMLElement): uPlot {
  const color = (name: string) => (): string => getComputedStyle(box).getPropertyValue(name);
  const axis = { stroke: color('--quiet'), ticks: { show: false }, font: '12px system-ui' };
  const options: uPlot.Options = {
    width: box.clientWidth,
    height: HEIGHT,
    legend: { show: false },
    cursor: { show: false },
    scales: {
      x: { range: () => [Date.now() / 1000 - WINDOW_SECONDS, Date.now() / 1000] },
      y: { range: (_, __, highest) => [0, Math.max(4, 1.1 * highest)] },
    },
    axes: [
      {
        ...axis,
        size: 24,
        space: 90,
        grid: { show: false },
        values: (_, ticks) => ticks.map((seconds) => clockTime(new Date(seconds * 1000).toISOString())),
      },
      { ...axis, size: 46, grid: { stroke: color('--line'), width: 1 } },
    ],
    series: [
      {},
      { stroke: color('--accent'), fill: color('--accent-soft'), width: 2, points: { show: false } },
    ],
  };
  return new uPlot(options, [[], []], box);
}

/** Takes one sample for each new `activity`. */
export function RateChart({ activity }: { activity: { ordersPlaced: number } }): View {
  const [box, plot] = [useRef<HTMLDivElement>(null), useRef<uPlot>(null)];
  const [samples, setSamples] = useState<Sample[]>([]);
  useEffect(() => setSamples((earlier) => withSample(earlier, activity.ordersPlaced)), [activity]);
  useEffect(() => {
    const element = box.current as HTMLDivElement;
    const drawn = plotIn(element);
    const resizing = new ResizeObserver(() => drawn.setSize({ width: element.clientWidth, height: HEIGHT }));
    resizing.observe(element);
    plot.current = drawn;
    return () => {
      resizing.disconnect();
      drawn.destroy();
    };
  }, []);
  useEffect(() => {
    plot.current?.setData([samples.map(({ atSeconds }) => atSeconds), samples.map(({ rate }) => rate)]);
  }, [samples]);

  const now = samples.at(-1)?.rate ?? undefined;
  const facts = {
    Now: now === undefined ? '–' : number(now),
    Peak: number(Math.max(0, ...samples.map(({ rate }) => rate ?? 0))),
    'All orders': number(activity.ordersPlaced),
  };
  return (
    <>
      <Facts facts={facts} large />
      <div ref={box} class="chart" role="img" aria-label="Orders a second over the last minute" />
    </>
  );
}
