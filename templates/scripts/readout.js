// The logged values at a step or in a view, as text.

/** To four digits, but a large number keeps all those before its point. @param {number} value */
const rounded = (value) => written(Math.abs(value) >= 1000 && Math.abs(value) < 1e15 ? Math.round(value) : Number(value.toPrecision(4)));

/** @param {number} step @param {string} unit What the figure's own positions count. */
function readoutHeading(step, unit) {
  if (!logElement) return `${unit} ${written(Number(step.toPrecision(6)))}`;
  const others = [...rulers.keys()].map((name) => {
    const place = placeOfStep(name, step);
    return name === "epoch" ? `epoch ${Number(place.toPrecision(4))}` : `${written(Math.round(place))} tokens`;
  });
  return [`${stepUnit} ${written(step)}`, ...others].join(", ");
}

/** @param {Curve} curve @param {number} step @param {number[] | undefined} trend @returns {(Node | string)[]} */
function readoutValue(curve, step, trend) {
  const { steps, values, nan, unused, stretches } = curve.column;
  const shown = (/** @type {number} */ value) => written(value * (curve.factor ?? 1)) + (curve.suffix ?? "");
  const strong = (/** @type {string} */ text) => element("strong", {}, text);
  let row = nearest(steps, step);
  if (stretches && steps[row] < step && row < steps.length - 1) row++;
  const smoothed = trend && Number.isFinite(trend[row]) ? `, smoothed ${rounded(trend[row])}${curve.suffix ?? ""}` : "";
  const logged = smoothed && "logged ";
  if (stretches) {
    const exact = stretches.exact.get(step);
    if (exact !== undefined) return [logged, strong(shown(exact)), smoothed];
    const extent = `${shown(stretches.lows[row])} to ${shown(stretches.highs[row])}`;
    return [strong(shown(values[row])), `, the mean of ${stepUnit}s ${written(stretches.firsts[row])}–${written(steps[row])} (${extent})`, smoothed];
  }
  if (curve.style === "points") return [strong(values.map(shown).join(", "))];
  const parts = [logged, strong(shown(values[row])), steps[row] === step ? "" : ` at ${written(steps[row])}`];
  if (nan.has(row)) parts.push(", which hides NaN");
  else if (unused.has(row)) parts.push(", no real value");
  return [...parts, smoothed];
}

/** @param {Scene} scene @param {number} step */
function readoutLines({ chart, hidden, trends }, step) {
  const isAbsent = (/** @type {Curve} */ curve) => curve.style === "points" && curve.column.steps[0] !== step;
  const curves = chart.panels.flatMap((panel) => panel.curves).filter((curve) => curve.colour && !hidden.has(curve) && !isAbsent(curve));
  const lines = curves.map((curve) => {
    const swatch = element("span", { className: "swatch" });
    swatch.style.setProperty("--colour", curve.colour ?? "");
    return element("div", {}, swatch, `${curve.label} `, ...readoutValue(curve, step, trends.get(curve)));
  });
  const named = chart.x.marks.find(([place]) => place === step);
  return [element("div", {}, named ? `${chart.x.label} ${named[1]}` : readoutHeading(step, chart.x.label)), ...lines];
}

/** The caption of a figure whose view the reader has changed. @param {Scene} scene @param {number[]} range In steps. */
function captionOf({ chart, x, hidden, trends }, [from, to]) {
  const curves = chart.panels.flatMap((panel) => panel.curves).filter((curve) => curve.colour && !hidden.has(curve));
  const courses = curves.flatMap(({ label, column, drawn, suffix = "" }) => {
    const rows = [...drawn.keys()].filter((row) => column.steps[row] >= from && column.steps[row] <= to && !column.unused.has(row));
    const shown = rows.map((row) => drawn[row]).filter(Number.isFinite);
    const subject = column.stretches ? `${label}, in bins of ${written(column.stretches.size)} rows,` : label;
    const ends = [shown[0], shown[shown.length - 1]].map((value) => rounded(value ?? 0) + suffix);
    const course = shown.length > 1 ? `goes from ${ends[0]} to ${ends[1]}` : `is ${ends[0]}`;
    const missing = rows.length - shown.length;
    if (!missing) return rows.length ? `${subject} ${course}.` : [];
    if (!shown.length) return `${subject} is NaN or infinite throughout.`;
    return `${subject} ${course}, and is NaN or infinite at ${written(missing)} of ${written(rows.length)} points.`;
  });
  const ends = [Math.max(x.low, 0), x.high].map((place) => rounded(x.label === stepUnit ? Math.round(place) : place));
  const marks = curves.some((curve) => trends.has(curve)) ? ["Bold lines are moving averages."] : [];
  return [`This view shows ${x.label} ${ends[0]} to ${ends[1]}.`, ...courses, ...marks].join(" ").trim();
}
