// The centred moving average of analysis/smoothing.py and charts/curves.py.

const FAR_BEYOND_AXIS = 10; // In heights of a linear axis.

/** For each row, the weighted sum of the rows before it and their total weight. @param {number[]} values @param {number} weight */
function sumsBefore(values, weight) {
  let [sum, total] = [0, 0];
  return values.map((value) => {
    const before = { sum, total };
    if (Number.isFinite(value)) [sum, total] = [weight * (sum + value), weight * (total + 1)];
    return before;
  });
}

/** A value that is not finite is passed over. @param {number[]} values @param {number} weight */
function centredAverage(values, weight) {
  const earlier = sumsBefore(values, weight);
  const later = sumsBefore([...values].reverse(), weight).reverse();
  return values.map((value, row) => {
    if (!Number.isFinite(value)) return NaN;
    // Near the start, the later rows count only as much as the earlier ones.
    const laterShare = weight ? (earlier[row].total * (1 - weight)) / weight : 0;
    return (value + earlier[row].sum + laterShare * later[row].sum) / (1 + earlier[row].total + laterShare * later[row].total);
  });
}

/**
 * Averaged on the axis's scale. A value far beyond the range is left out. A mean stands for a whole stretch of rows.
 * @param {Curve} curve @param {number} weight @param {Axis} range
 */
function trendOf(curve, weight, { low, high, scale }) {
  const own = weight ** (curve.column.stretches?.size ?? 1);
  if (scale !== "linear") return centredAverage(curve.drawn.map(Math.log), own).map(Math.exp);
  const reach = FAR_BEYOND_AXIS * (high - low);
  return centredAverage(curve.drawn.map((value) => (value >= low - reach && value <= high + reach ? value : NaN)), own);
}
