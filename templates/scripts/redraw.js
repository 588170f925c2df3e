// A chart as SVG, in the look of matplotlib's.

/**
 * @typedef {object} Scene What a figure shows now.
 * @property {Chart} chart
 * @property {Axis} x
 * @property {Axis[]} ys One for each panel.
 * @property {number[][]} areas The left, right, top and bottom of each panel.
 * @property {Map<Curve, number[]>} trends The moving averages.
 * @property {Set<Curve>} hidden
 */
/** @typedef {{across: (step: number) => number, down: (value: number) => number, area: number[], y: Axis}} Frame */

const CHARACTER_WIDTH = 5.6;
const LABEL_LINE = 12;
const AXIS_TITLE_WIDTH = 21;

/** @param {Axis[]} ys */
const valueTicks = (ys) => ys.map((y) => ticks(y, ys.length > 1 ? 5 : 6));

/** A zoom gives tick labels more digits, so the panels make room for them. @param {Chart} chart @param {Axis[]} ys */
function areasOf({ panels }, ys) {
  const isAsDrawn = panels.every((panel, index) => panel.y === ys[index]);
  const widest = isAsDrawn ? 0 : CHARACTER_WIDTH * Math.max(0, ...valueTicks(ys).flat().map(([, label]) => label.length));
  const titleWidth = AXIS_TITLE_WIDTH + LABEL_LINE * Math.max(0, ...panels.map(({ title }) => title.length - 1));
  return panels.map(({ area: [left, ...others] }) => [Math.max(left, titleWidth + widest), ...others]);
}

/** @param {Scene} scene @param {number} index @returns {Frame} */
function frameOf({ areas, x, ys }, index) {
  const area = areas[index];
  const [left, right, top, bottom] = area;
  // The line to a far-off value only has to leave the plot.
  const within = (/** @type {number} */ share) => Math.min(Math.max(share, -50), 50);
  return {
    area,
    y: ys[index],
    across: (step) => left + within(shareOf(x, placeOfStep(x.label, step))) * (right - left),
    down: (value) => bottom - within(shareOf(ys[index], value)) * (bottom - top),
  };
}

/** @param {Frame} frame @param {number[]} steps @param {number[]} values @param {boolean} isStepped */
function pathOf({ across, down }, steps, values, isStepped = false) {
  const parts = steps.map((step, row) => {
    if (!Number.isFinite(values[row])) return "";
    const [x, y] = [across(step).toFixed(2), down(values[row]).toFixed(2)];
    if (!Number.isFinite(values[row - 1])) return `M${x} ${y}`;
    return isStepped ? `H${x}V${y}` : `L${x} ${y}`;
  });
  return parts.join("");
}

/** @param {Frame} frame @param {number[]} steps @param {number[][]} edges @param {string} colour */
function bandShape({ across, down }, steps, edges, colour) {
  const rows = steps.map((_, row) => row).filter((row) => Number.isFinite(edges[0][row]));
  const [lower, upper] = edges.map((edge) => rows.map((row) => `${across(steps[row]).toFixed(2)},${down(edge[row]).toFixed(2)}`));
  return shape("polygon", { points: [...lower, ...upper.reverse()].join(" "), style: `fill: ${colour}; opacity: 0.18` });
}

/** @param {Frame} frame @param {Curve} curve @param {number[] | undefined} trend @param {string} colour */
function curveShapes(frame, curve, trend, colour) {
  const { steps, stretches } = curve.column;
  const stroke = (/** @type {string} */ d, /** @type {string} */ look) => shape("path", { d, style: `fill: none; stroke: ${colour}; ${look}` });
  const bold = `stroke-width: ${colour.includes("faint") ? 0.8 : 1.5}; stroke-dasharray: ${curve.dashed ? 3.75 : "none"}`;
  const shapes = [];
  const edges = curve.band ?? (stretches && [stretches.lows, stretches.highs].map((edge) => edge.map((value) => value * (curve.factor ?? 1))));
  if (edges) shapes.push(bandShape(frame, steps, edges, colour));
  if (curve.style !== "points") shapes.push(stroke(pathOf(frame, steps, curve.drawn, curve.style === "steps"), trend ? "stroke-width: 0.8; opacity: 0.28" : bold));
  if (trend) shapes.push(stroke(pathOf(frame, steps, trend), bold));
  if (curve.style === "markers" || curve.style === "points" || steps.length === 1) {
    const rows = steps.map((_, row) => row).filter((row) => Number.isFinite(curve.drawn[row]));
    const dots = rows.map((row) => `M${frame.across(steps[row])} ${frame.down(curve.drawn[row])}h0`);
    shapes.push(stroke(dots.join(""), `stroke-linecap: round; stroke-width: ${curve.style === "points" ? 5.5 : 3.8}`));
  }
  return shapes;
}

/** @param {string} text @param {number} x @param {number} y @param {string} anchor @param {string} colour */
const textShape = (text, x, y, anchor, colour = "") =>
  shape("text", { x, y, "text-anchor": anchor, ...(colour && { class: "label", style: `fill: ${colour}` }) }, text);

/** @typedef {(text: string, colour: string, places: [x: number, y: number, anchor: string][]) => Element[]} Labeller */

/**
 * Like charts/label_places.py: a label takes the first of its places that is clear of the lines and the other labels.
 * If each is on a line, it takes the first that is clear of the labels.
 * @param {Frame} frame @param {Curve[]} curves @param {Scene["trends"]} trends @returns {Labeller}
 */
function labellerOf({ across, down, area: [left, right, top, bottom] }, curves, trends) {
  const lines = curves.map((curve) => (trends.get(curve) ?? curve.drawn).map((value, row) => [across(curve.column.steps[row]), down(value)]));
  /** @type {number[][]} */
  const taken = [];
  return (text, colour, places) => {
    const width = CHARACTER_WIDTH * text.length;
    const options = places.map(([x, y, anchor]) => {
      const start = x - width * ({ start: 0, middle: 0.5 }[anchor] ?? 1);
      return { x, y, anchor, box: [start, start + width, y - 9, y + 2] };
    });
    const isInside = (/** @type {number[]} */ box) => box[0] >= left && box[1] <= right + 9 && box[2] >= top && box[3] <= bottom;
    const free = options.filter(({ box }) => isInside(box) && !taken.some((other) => boxesOverlap(box, other)));
    const chosen = free.find(({ box }) => !lines.some((line) => lineCrosses(line, box))) ?? free[0];
    if (!chosen) return [];
    taken.push(chosen.box);
    return [textShape(text, chosen.x, chosen.y, chosen.anchor, colour)];
  };
}

/** A box is its left, right, top and bottom. @param {number[]} box @param {number[]} other */
const boxesOverlap = (box, other) => box[0] < other[1] && other[0] < box[1] && box[2] < other[3] && other[2] < box[3];

/** @param {number[][]} points @param {number[]} box */
function lineCrosses(points, [left, right, top, bottom]) {
  return points.some(([x, y], row) => {
    const [lastX, lastY] = points[row - 1] ?? [x, y];
    if (x < left || lastX > right) return false;
    const slope = (y - lastY) / (x - lastX) || 0;
    const ends = [Math.max(lastX, left), Math.min(x, right)].map((end) => lastY + slope * (end - lastX));
    return Math.min(...ends) < bottom && Math.max(...ends) > top;
  });
}

/** The best value, drops, peaks, and what cannot be drawn. @param {Frame} frame @param {Curve} curve @param {Labeller} label @param {string} textColour */
function noteShapes({ across, down, area: [left, right, top, bottom] }, curve, label, textColour) {
  const isShown = (/** @type {number} */ step) => across(step) >= left && across(step) <= right;
  const mark = (/** @type {number} */ step, /** @type {number} */ y, /** @type {string} */ outline, /** @type {string} */ look) =>
    shape("path", { d: `M${across(step)} ${y}${outline}`, style: `stroke-width: 1.2; ${look}` });
  const [arrowUp, arrowDown, cross] = ["m0 -3l3 6h-6z", "m0 3l3 -6h-6z", "m-2.5 -2.5l5 5m0 -5l-5 5"];
  const [square, diamond] = ["m-3.25 -3.25h6.5v6.5h-6.5z", "m0 -5.6l5.6 5.6l-5.6 5.6l-5.6 -5.6z"];
  const circle = (/** @type {number} */ radius) => `m-${radius} 0a${radius} ${radius} 0 1 0 0 -0.01`;
  const shapes = [];
  const unfinished = (curve.notes ?? []).filter(({ kind }) => kind === "unfinished").map(({ step }) => across(step));
  let lastMarked = -Infinity;
  curve.column.steps.forEach((step, row) => {
    const y = down(curve.drawn[row]);
    if (!isShown(step) || (y >= top && y <= bottom) || curve.column.unused.has(row) || across(step) - lastMarked < 6) return;
    if (unfinished.some((x) => Math.abs(x - across(step)) < 1)) return; // It has a mark of its own.
    lastMarked = across(step);
    if (!Number.isFinite(curve.drawn[row])) shapes.push(mark(step, top, cross, "stroke: var(--error)"));
    else shapes.push(mark(step, y < top ? top : bottom, y < top ? arrowUp : arrowDown, `fill: ${curve.colour}`));
  });
  for (const { step, value, kind, text, below } of curve.notes ?? []) {
    const y = down(value);
    if (!isShown(step) || y < top || y > bottom) continue;
    if (kind === "drop") shapes.push(mark(step, y, arrowDown, "fill: var(--warning)"));
    else if (kind === "best") shapes.push(mark(step, y, circle(4.5), `fill: none; stroke: ${curve.colour}`));
    else if (kind === "unfinished") shapes.push(mark(step, y, square, `fill: none; stroke: ${curve.colour}`));
    else if (kind === "failed") shapes.push(mark(step, y, diamond, "fill: none; stroke: var(--error)"));
    else shapes.push(mark(step, y, circle(3), `fill: ${curve.colour}`));
    if (!text) continue;
    const baselines = [0, 1, 2].flatMap((line) => {
      const [under, over] = [y + 15 + line * LABEL_LINE, y - 8 - line * LABEL_LINE];
      return below ? [under, over] : [over, under];
    });
    /** @type {[number, number, string][]} */
    const around = [];
    for (const baseline of baselines) around.push([across(step), baseline, "middle"], [across(step), baseline, "start"], [across(step), baseline, "end"]);
    shapes.push(...label(text, textColour, around));
  }
  return shapes;
}

/** @param {Frame} frame @param {Panel["events"]} events @param {Labeller} label */
function eventShapes({ across, area: [left, right, top, bottom] }, events, label) {
  const shapes = [];
  for (const { label: text, tone, steps } of events) {
    const places = steps.map(across).filter((x) => x >= left && x <= right);
    const style = `stroke: var(--${tone}); opacity: 0.8; stroke-dasharray: ${tone === "muted" ? "1 2" : "4 2"}`;
    shapes.push(shape("path", { d: places.map((x) => `M${x} ${top}V${bottom}`).join(""), style }));
    if (!text || places[0] !== across(steps[0])) continue;
    /** @type {[number, number, string][]} */
    const beside = [];
    for (let y = top + LABEL_LINE; y < bottom; y += LABEL_LINE) beside.push([places[0] + 4, y, "start"], [places[0] - 4, y, "end"]);
    shapes.push(...label(text, `var(--${tone})`, beside));
  }
  return shapes;
}

/** @param {Scene} scene @param {number} index */
function axisShapes(scene, index) {
  const { down, area: [left, right, top, bottom] } = frameOf(scene, index);
  const rule = (/** @type {string} */ d, /** @type {string} */ tone) => shape("path", { d, style: `stroke: var(--${tone}); stroke-width: 0.8` });
  const shapes = valueTicks(scene.ys)[index].flatMap(([value, label]) => [
    rule(`M${left} ${down(value)}H${right}`, "grid"),
    textShape(label, left - 3.5, down(value) + 3.5, "end"),
  ]);
  const lines = scene.chart.panels[index].title.map((line, number) => shape("tspan", { x: 0, y: number * LABEL_LINE }, line));
  const title = shape("text", { transform: `translate(12 ${(top + bottom) / 2}) rotate(-90)`, "text-anchor": "middle" }, ...lines);
  shapes.push(title, rule(`M${left} ${bottom}H${right}`, "faint"));
  if (index < scene.ys.length - 1) return shapes;
  for (const [place, label] of ticks(scene.x, 7)) {
    const x = left + shareOf(scene.x, place) * (right - left);
    const lastMiddle = scene.chart.size[0] - 1 - (CHARACTER_WIDTH * label.length) / 2;
    shapes.push(rule(`M${x} ${bottom}v3.5`, "faint"), textShape(label, Math.min(x, lastMiddle), bottom + 14.2, "middle"));
  }
  return [...shapes, textShape(scene.x.label, (left + right) / 2, bottom + 26.7, "middle")];
}

/** An inner SVG cuts off what leaves the panel. @param {Frame} frame @param {Element[]} shapes */
function clipped({ area: [left, right, top, bottom] }, shapes) {
  const [width, height] = [right - left, bottom - top];
  return shape("svg", { x: left, y: top, width, height, viewBox: `${left} ${top} ${width} ${height}`, style: "width: revert" }, ...shapes);
}

/** @param {Scene} scene @param {string} className @param {(frame: Frame, panel: Panel, index: number) => Element[]} draw */
function sheet(scene, className, draw) {
  const shapes = scene.chart.panels.flatMap((panel, index) => draw(frameOf(scene, index), panel, index));
  return shape("svg", { class: className, viewBox: `0 0 ${scene.chart.size.join(" ")}`, "aria-hidden": "true" }, ...shapes);
}

/** @param {Scene} scene */
function redrawn(scene) {
  return sheet(scene, "redrawn", (frame, panel, index) => {
    const curves = panel.curves.filter((curve) => !scene.hidden.has(curve));
    const [grey, named] = [curves.filter((curve) => !curve.colour), curves.filter((curve) => curve.colour)];
    const lines = [...grey, ...named.filter((curve) => !curve.headline), ...named.filter((curve) => curve.headline)].map((curve) => {
      const shapes = curveShapes(frame, curve, scene.trends.get(curve), curve.colour ?? "var(--faint)");
      return shape("g", { "data-curve": curve.index ?? "" }, ...shapes);
    });
    const label = labellerOf(frame, named, scene.trends);
    const notes = named.flatMap((curve) => noteShapes(frame, curve, label, (named.length > 1 && curve.colour) || "var(--ink)"));
    return [...axisShapes(scene, index), clipped(frame, lines), ...notes, ...eventShapes(frame, panel.events, label)];
  });
}

/** One run's or group's curves alone, to lie over the figure. @param {Scene} scene @param {string} key */
function lifted(scene, key) {
  return sheet(scene, "lifted", (frame, panel) => {
    const own = panel.curves.filter((curve) => curve.key === key);
    return [clipped(frame, own.flatMap((curve) => curveShapes(frame, curve, undefined, curve.colour ?? "var(--ink)")))];
  });
}
