// The values that the page carries. render/embedded.py writes them.

/**
 * @typedef {object} Column
 * @property {string} name
 * @property {number[]} steps
 * @property {number[]} values As logged; in a long series, the mean of each stretch.
 * @property {Set<number>} nan The rows whose 0 hides a NaN.
 * @property {Set<number>} unused Those that are no measurement.
 * @property {{size: number, firsts: number[], lows: number[], highs: number[], exact: Map<number, number>}} [stretches]
 */
/**
 * @typedef {object} Curve
 * @property {string} key
 * @property {number} [index] That of its legend entry. A grey curve has neither this nor a label or colour.
 * @property {string} [label]
 * @property {string} [colour]
 * @property {string} [style]
 * @property {string} [suffix]
 * @property {boolean} [dashed]
 * @property {number} [factor]
 * @property {number | null} [weight]
 * @property {boolean} [headline] Whether it is drawn in front.
 * @property {number[][]} [band]
 * @property {{step: number, value: number, kind: string, text: string, below: boolean}[]} [notes]
 * @property {Column} column
 * @property {number[]} drawn Its values in the unit shown, with NaN for those that are not drawn.
 */
/** @typedef {{area: number[], y: Axis, title: string[], curves: Curve[], events: {label: string, tone: string, steps: number[]}[]}} Panel */
/** @typedef {{size: number[], x: Axis, panels: Panel[]}} Chart */

/** From pairs of a gap and how often it repeats. @param {number[]} runs */
function expanded(runs = []) {
  const steps = [];
  for (let at = 0, step = 0; at < runs.length; at += 2) {
    for (let repeat = 0; repeat < runs[at + 1]; repeat++) steps.push((step += runs[at]));
  }
  return steps;
}

/** @param {any} data @returns {Column} */
function columnOf(data) {
  const stretches = data.size && {
    size: data.size,
    firsts: expanded(data.firsts),
    lows: data.lows.map(Number),
    highs: data.highs.map(Number),
    exact: new Map(data.exact.map((/** @type {any[]} */ pair) => pair.map(Number))),
  };
  const [nan, unused] = [new Set(expanded(data.nan)), new Set(expanded(data.unused))];
  return { name: data.name, steps: data.x ?? expanded(data.steps), values: data.values.map(Number), nan, unused, stretches };
}

const logElement = document.getElementById("log");
const logData = JSON.parse(logElement?.textContent ?? "{}");
/** @type {Column[]} */
const columns = (logData.series ?? []).map(columnOf);
/** What the steps count. A log without steps has epochs or rows in their place. @type {string} */
const stepUnit = logData.unit ?? "step";
/** Epochs and tokens by step. @type {Map<string, Column>} */
const rulers = new Map(Object.entries(logData.rulers ?? {}).map(([name, data]) => [name, columnOf(data)]));

/** @param {HTMLElement} figure @returns {Chart} */
function chartOf(figure) {
  const chart = JSON.parse(one("script", figure).textContent ?? "");
  for (const curve of chart.panels.flatMap((/** @type {Panel} */ panel) => panel.curves)) {
    const column = curve.x ? columnOf({ x: curve.x, values: curve.y }) : columns.find(({ name }) => name === curve.key);
    const isDrawn = (/** @type {number} */ row) => !column?.nan.has(row) && !column?.unused.has(row);
    curve.column = column;
    curve.drawn = column?.values.map((value, row) => (isDrawn(row) ? value * (curve.factor ?? 1) : NaN));
  }
  return chart;
}

/** @param {string} unit @param {number} step */
function placeOfStep(unit, step) {
  const ruler = rulers.get(unit);
  return ruler ? interpolated(ruler.steps, ruler.values, step) : step;
}

/** @param {string} unit @param {number} place */
function stepOfPlace(unit, place) {
  const ruler = rulers.get(unit);
  return ruler ? interpolated(ruler.values, ruler.steps, place) : place;
}
