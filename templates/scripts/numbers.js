// Axes and the way numbers are written, as in the static figures.

/** @typedef {{label: string, low: number, high: number, scale: string, marks: [number, string][]}} Axis */

/** @param {number} value */
function written(value) {
  const size = Math.abs(value);
  if (Number.isInteger(value) && size < 1e15) return value.toLocaleString("en");
  const rounded = Number(value.toPrecision(7));
  return size < 1e-3 || size >= 1e15 ? rounded.toExponential().replace("e+", "e") : String(rounded);
}

/** How far along the axis a value lies. @param {Axis} axis @param {number} value */
function shareOf({ low, high, scale }, value) {
  if (scale === "linear") return (value - low) / (high - low);
  return value > 0 ? Math.log(value / low) / Math.log(high / low) : -1;
}

/** @param {Axis} axis @param {number} share */
function valueAt({ low, high, scale }, share) {
  return scale === "linear" ? low + share * (high - low) : low * (high / low) ** share;
}

/** An axis around these values. @param {Axis} axis @param {number[]} values @param {string} scale @returns {Axis} */
function fitted(axis, values, scale) {
  const usable = values.filter((value) => Number.isFinite(value) && (scale === "linear" || value > 0));
  if (!usable.length) return axis;
  const low = usable.reduce((a, b) => Math.min(a, b));
  const high = usable.reduce((a, b) => Math.max(a, b));
  if (scale !== "linear") {
    const room = Math.max((high / low) ** 0.1, 1.05);
    return { ...axis, scale, low: low / room, high: high * room };
  }
  const room = 0.1 * (high - low) || Math.abs(high) || 1;
  return { ...axis, scale, low: low - room, high: high + room };
}

/** @param {Axis} axis @param {number} most @returns {[number, string][]} */
function ticks(axis, most) {
  const isInside = (/** @type {number} */ value) => value >= axis.low && value <= axis.high;
  if (axis.marks.length) return axis.marks.filter(([value]) => isInside(value));
  const powers = axis.scale === "linear" ? [] : powersIn(axis, most);
  if (powers.length > 2) return powers.map((value) => [value, written(value)]);
  const rough = Math.max((axis.high - axis.low) / most, axis.label === stepUnit ? 1 : 0);
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  const decimals = Math.min(Math.max(0, -Math.floor(Math.log10(gap) + 1e-9)), 20);
  const first = Math.ceil(axis.low / gap);
  const values = Array.from({ length: most + 1 }, (_, index) => (first + index) * gap).filter(isInside);
  return values.map((value) => [value, tickLabel(value || 0, axis, gap, decimals)]);
}

/** @param {number} value @param {Axis} axis @param {number} gap @param {number} decimals */
function tickLabel(value, axis, gap, decimals) {
  const size = Math.max(Math.abs(axis.low), Math.abs(axis.high));
  if (value && (size < 5e-3 || size >= 1e12)) return Number(value.toPrecision(6)).toExponential().replace("e+", "e");
  if (value && gap >= 1000 && size >= 1e4) return value.toLocaleString("en", { notation: "compact", maximumFractionDigits: 3 }).replace("K", "k");
  return value.toLocaleString("en", { minimumFractionDigits: size < 5e-3 ? 0 : decimals, maximumFractionDigits: decimals });
}

/** @param {Axis} axis @param {number} most */
function powersIn({ low, high, scale }, most) {
  const base = scale === "log2" ? 2 : 10;
  const first = Math.floor(Math.log(low) / Math.log(base));
  const exponents = Array.from({ length: Math.log(high / low) / Math.log(base) + 2 }, (_, index) => first + index);
  let values = /** @type {number[]} */ ([]);
  for (const multiples of base === 2 ? [[1]] : [[1, 2, 5], [1, 3], [1]]) {
    values = exponents.flatMap((exponent) => multiples.map((multiple) => multiple * base ** exponent));
    values = values.filter((value) => value >= low && value <= high);
    if (values.length <= most + 1) break;
  }
  return values.filter((_, index) => index % Math.ceil(values.length / (most + 1)) === 0);
}

/** The index of the nearest in a list that never falls. @param {number[]} sorted @param {number} wanted */
function nearest(sorted, wanted) {
  let [low, high] = [0, sorted.length - 1];
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    if (sorted[middle] < wanted) low = middle;
    else high = middle;
  }
  return Math.abs(sorted[low] - wanted) <= Math.abs(sorted[high] - wanted) ? low : high;
}

/** Along the line through these points. @param {number[]} xs @param {number[]} ys @param {number} x */
function interpolated(xs, ys, x) {
  const near = nearest(xs, x);
  const left = Math.max(0, Math.min(xs[near] > x ? near - 1 : near, xs.length - 2));
  const width = xs[left + 1] - xs[left];
  return width ? ys[left] + ((x - xs[left]) * (ys[left + 1] - ys[left])) / width : ys[near];
}
