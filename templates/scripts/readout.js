// The logged values at a step or in a view, as text.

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
  if (stretches) {
    const exact = stretches.exact.get(step);
    if (exact !== undefined) return [strong(shown(exact))];
    if (steps[row] < step && row < steps.length - 1) row++;
    const extent = `${shown(stretches.lows[row])} to ${shown(stretches.highs[row])}`;
    return [strong(shown(values[row])), `, the mean of ${stepUnit}s ${written(stretches.firsts[row])}–${written(steps[row])} (${extent})`];
  }
  if (curve.style === "points") return [strong(values.map(shown).join(", "))];
  const parts = [strong(shown(values[row])), steps[row] === step ? "" : ` at ${written(steps[row])}`];
  if (nan.has(row)) parts.push(", which hides NaN");
  else if (unused.has(row)) parts.push(", no real value");
  else if (trend && Number.isFinite(trend[row])) parts.push(element("span", { className: "key" }, ` smoothed ${written(Number(trend[row].toPrecision(4)))}`));
  return parts;
}

/** @param {Scene} scene @param {number} step */
function readoutLines({ chart, hidden, trends }, step) {
  const isAbsent = (/** @type {Curve} */ curve) => curve.style === "points" && curve.column.steps[0] !== step;
  const curves = chart.panels.flatMap((panel) => panel.curves).filter((curve) => curve.colour && !hidden.has(curve) && !isAbsent(curve));
  const lines = curves.map((curve) => {
    const swatch = element("span", { className: "swatch" });
    swatch.style.setProperty("--colour", curve.colour ?? "");
    return element("div", {}, swatch, `${curve.label} `, ...readoutValue(curve, step, trends.get(curve)?.exact));
  });
  const named = chart.x.marks.find(([place]) => place === step);
  return [element("div", {}, named ? `${chart.x.label} ${named[1]}` : readoutHeading(step, chart.x.label)), ...lines];
}

/** The caption of a figure whose view the reader has changed. @param {Scene} scene @param {number[]} range In steps. */
function captionOf({ chart, x, ys, hidden, trends }, [from, to]) {
  const curves = chart.panels.flatMap((panel) => panel.curves).filter((curve) => curve.colour && !hidden.has(curve));
  const courses = curves.flatMap(({ label, column, drawn, suffix = "" }) => {
    const shown = drawn.filter((value, row) => Number.isFinite(value) && column.steps[row] >= from && column.steps[row] <= to);
    const [first, last] = [shown[0], shown[shown.length - 1]].map((value) => written(Number(value?.toPrecision(4))) + suffix);
    const subject = column.stretches ? `${label}, in means of ${written(column.stretches.size)} rows,` : label;
    if (!shown.length) return [];
    return shown.length > 1 ? `${subject} goes from ${first} to ${last}.` : `${subject} is ${first}.`;
  });
  const ends = [Math.max(x.low, 0), x.high].map((place) => written(x.label === stepUnit ? Math.round(place) : Number(place.toPrecision(4))));
  const marks = [
    curves.some((curve) => trends.has(curve)) ? "Bold lines are moving averages." : "",
    ys.some(({ scale }) => scale !== "linear") ? "The scale is logarithmic." : "",
  ];
  return [`This view shows ${x.label} ${ends[0]} to ${ends[1]}.`, ...courses, ...marks].join(" ").trim();
}
