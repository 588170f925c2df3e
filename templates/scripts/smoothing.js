// The moving average of analysis/smoothing.py and charts/curves.py.

/** Debiased. A value that is not finite is passed over. @param {number[]} values @param {number} weight */
function movingAverage(values, weight) {
  let [sum, total] = [0, 0];
  return values.map((value) => {
    if (!Number.isFinite(value)) return NaN;
    sum = weight * sum + value;
    total = weight * total + 1;
    return sum / total;
  });
}

/**
 * Averaged as drawn: clipped to the range, and on the axis's scale. A mean stands for a whole stretch of rows.
 * @param {Curve} curve @param {number} weight @param {Axis} range
 */
function trendOf(curve, weight, { low, high, scale }) {
  const clipped = curve.drawn.map((value) => (Number.isFinite(value) ? Math.min(Math.max(value, low), high) : NaN));
  const own = weight ** (curve.column.stretches?.size ?? 1);
  return scale === "linear" ? movingAverage(clipped, own) : movingAverage(clipped.map(Math.log), own).map(Math.exp);
}
