export interface Series {
  name: string;
  rates: number[];
}

const [WIDTH, HEIGHT] = [760, 380];
const PLOT = { left: 64, right: 570, top: 48, bottom: 328 };
const COLORS = ['#0072b2', '#009e73', '#d55e00', '#cc79a7', '#666666', '#e69f00'];
const RATE_STEP = 1000;
const LABEL_HEIGHT = 16;

const text = (x: number, y: number, anchor: string, content: string, fill = '#333'): string =>
  `<text x="${x}" y="${y}" text-anchor="${anchor}" fill="${fill}">${content}</text>`;

/** An SVG line chart of rate against instances, the latter on a logarithmic axis. */
export function chart(title: string, instances: number[], series: Series[]): string {
  const steps = Math.ceil(Math.max(...series.flatMap(({ rates }) => rates)) / RATE_STEP);
  const x = (count: number): number =>
    Math.round(PLOT.left + (Math.log(count) / Math.log(Math.max(...instances))) * (PLOT.right - PLOT.left));
  const y = (rate: number): number =>
    Math.round(PLOT.bottom - (rate / (steps * RATE_STEP)) * (PLOT.bottom - PLOT.top));

  const grid = Array.from({ length: steps + 1 }, (_, step) => step * RATE_STEP).map(
    (rate) =>
      `<path d="M${PLOT.left} ${y(rate)}H${PLOT.right}" stroke="#ddd"/>${text(PLOT.left - 8, y(rate) + 4, 'end', rate.toLocaleString('en-US'))}`,
  );

  // From the lowest line up, so that each label can make room for the one below it.
  let labelY = PLOT.bottom + LABEL_HEIGHT;
  const lines = series
    .map((line, index) => ({ ...line, color: COLORS[index % COLORS.length], last: line.rates.at(-1) ?? 0 }))
    .sort((a, b) => a.last - b.last)
    .map(({ name, rates, color, last }) => {
      const points = rates.map((rate, index) => [x(instances[index] ?? 1), y(rate)]);
      labelY = Math.min(y(last) + 4, labelY - LABEL_HEIGHT);
      return [
        `<polyline points="${points.join(' ')}" fill="none" stroke="${color}" stroke-width="2.5"/>`,
        ...points.map(([cx, cy]) => `<circle cx="${cx}" cy="${cy}" r="3.5" fill="${color}"/>`),
        text(PLOT.right + 12, labelY, 'start', `${name} ${last.toLocaleString('en-US')}`, color),
      ].join('');
    });

  return [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${WIDTH} ${HEIGHT}" width="${WIDTH}" font-family="sans-serif" font-size="13">`,
    `<title>${title}</title><rect width="${WIDTH}" height="${HEIGHT}" fill="#fff"/>`,
    `<g font-size="15">${text(PLOT.left, 26, 'start', title)}</g>`,
    ...grid,
    ...instances.map((count) => text(x(count), PLOT.bottom + 20, 'middle', count.toLocaleString('en-US'))),
    text((PLOT.left + PLOT.right) / 2, HEIGHT - 10, 'middle', 'instances, one request at a time each'),
    ...lines,
    '</svg>\n',
  ].join('\n');
}
