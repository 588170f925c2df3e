// A figure that can be explored. matplotlib's SVG stays until the reader changes something.

const SNAP_PIXELS = 8;
const NARROWEST_ZOOM = 1e-6; // Of the whole axis.

/** @typedef {{unit: string, zoom: number[] | null, weight: number | null, isLog: boolean | null}} View Null is as drawn. */

/** @type {Explorer[]} */
const explorers = [];

class Explorer {
  /** @param {HTMLElement} figure */
  constructor(figure) {
    this.figure = figure;
    this.chart = chartOf(figure);
    this.curves = this.chart.panels.flatMap((panel) => panel.curves);
    /** @type {View} */
    this.view = { unit: this.chart.x.label, zoom: null, weight: null, isLog: null };
    /** @type {Set<Curve>} */
    this.hidden = new Set();
    /** @type {number | null} */
    this.step = null;
    this.scene = this.currentScene();

    const noted = this.curves.flatMap((curve) => (curve.notes ?? []).map((note) => note.step));
    const marked = this.chart.panels.flatMap((panel) => panel.events.flatMap((event) => event.steps));
    const sorted = (/** @type {number[]} */ steps) => [...new Set(steps)].sort((a, b) => a - b);
    this.marked = sorted([...marked, ...noted]);
    this.steps = sorted([...this.marked, ...this.curves.flatMap(({ column }) => [...column.steps, ...(column.stretches?.exact.keys() ?? [])])]);

    const [top, bottom] = [this.chart.panels[0].area[2], this.chart.panels[this.chart.panels.length - 1].area[3]];
    this.verticalExtent = { top: `${(100 * top) / this.chart.size[1]}%`, height: `${(100 * (bottom - top)) / this.chart.size[1]}%` };
    this.stage = one(".stage", figure);
    this.plot = one(".plot", figure);
    this.original = one("svg", this.plot);
    this.original.dataset.static = "";
    this.cursor = element("div", { className: "cursor", hidden: true });
    this.readout = element("div", { className: "readout", hidden: true });
    Object.assign(this.cursor.style, this.verticalExtent);
    this.plot.append(this.cursor);
    this.readout.onmousedown = (event) => event.preventDefault(); // Else it would go before the tap has ended.
    this.readout.onclick = () => this.readAll(null);
    this.stage.append(this.readout);
    this.updateControls = addControls(this);
    for (const add of [addLegendSwitches, addPointer, addKeys]) add(this);
    this.updateControls();
    this.caption = one("figcaption", figure);
    this.captionAsDrawn = this.caption.textContent;
    keep(figure.id, () => ({ view: this.view, hidden: [...this.hidden].map(({ key }) => key) }), ({ view, hidden }) => {
      this.hidden = new Set(this.curves.filter(({ key }) => hidden.includes(key)));
      this.change(view);
    });
  }

  /** The figures that move with this one: a run's all, and in a comparison those of one section with the same axis. */
  get companions() {
    if (logElement) return explorers;
    return explorers.filter((other) => other.figure.parentNode === this.figure.parentNode && other.chart.x.label === this.chart.x.label);
  }

  /** @returns {Scene} */
  currentScene() {
    const { chart, view, hidden } = this;
    const inUnit = (/** @type {number} */ step) => placeOfStep(view.unit, step);
    const [low, high] = (view.zoom ?? this.wholeRange).map(inUnit);
    const x = { ...chart.x, label: view.unit, low: chart.x.scale === "linear" ? low : Math.max(low, high * NARROWEST_ZOOM), high };
    const ys = chart.panels.map((panel) => this.valueAxis(panel));
    const trends = new Map();
    chart.panels.forEach(({ curves, y }, index) => {
      const floor = ys[index].scale === "linear" || y.low > 0 ? Math.min(y.low, ys[index].low) : ys[index].low;
      const range = { ...ys[index], low: floor, high: Math.max(y.high, ys[index].high) };
      for (const curve of curves) {
        const weight = typeof curve.weight === "number" ? (view.weight ?? curve.weight) : 0;
        if (weight) trends.set(curve, trendOf(curve, weight, range));
      }
    });
    return { chart, x, ys, trends, hidden, areas: areasOf(chart, ys) };
  }

  /** In steps. */
  get wholeRange() {
    return [this.chart.x.low, this.chart.x.high].map((place) => stepOfPlace(this.chart.x.label, place));
  }

  /** @param {Panel} panel */
  valueAxis({ y, curves }) {
    const { zoom, isLog } = this.view;
    const scale = isLog === null || isLog === (y.scale !== "linear") ? y.scale : ["linear", "log"][Number(isLog)];
    if (!zoom && scale === y.scale && !curves.some((curve) => this.hidden.has(curve))) return y;
    const [from, to] = zoom ?? this.wholeRange;
    const values = curves.filter((curve) => !this.hidden.has(curve)).flatMap(({ column, drawn, band, factor }) => {
      const extremes = column.stretches ? [column.stretches.lows, column.stretches.highs] : [];
      const lines = [drawn, ...(band ?? []), ...extremes.map((edge) => edge.map((value) => value * (factor ?? 1)))];
      return lines.flatMap((line) => line.filter((_, row) => column.steps[row] >= from && column.steps[row] <= to));
    });
    return fitted(y, values, scale);
  }

  /** @param {Partial<View>} changes */
  change(changes) {
    const { unit, zoom, weight, isLog } = Object.assign(this.view, changes);
    const isAsDrawn = unit === this.chart.x.label && !zoom && weight === null && isLog === null && !this.hidden.size;
    this.scene = this.currentScene();
    one(".redrawn", this.plot)?.remove();
    this.original.style.display = isAsDrawn ? "" : "none";
    if (!isAsDrawn) this.original.after(redrawn(this.scene));
    this.caption.textContent = isAsDrawn ? this.captionAsDrawn : captionOf(this.scene, zoom ?? this.wholeRange);
    this.updateControls();
    this.read(this.step);
  }

  /** @param {Partial<View>} changes */
  changeAll(changes) {
    for (const other of this.companions) other.change(changes);
  }

  /** @param {number} step */
  shareOfStep(step) {
    return shareOf(this.scene.x, placeOfStep(this.view.unit, step));
  }

  /** @param {number} share */
  stepAt(share) {
    return stepOfPlace(this.view.unit, valueAt(this.scene.x, share));
  }

  /** Of the plot's width. @param {number} clientX */
  shareAt(clientX) {
    const [box, [left, right]] = [this.plot.getBoundingClientRect(), this.scene.areas[0]];
    const x = ((clientX - box.left) / box.width) * this.chart.size[0];
    return Math.min(Math.max((x - left) / (right - left), 0), 1);
  }

  /** @param {...number} shares */
  zoomTo(...shares) {
    const [first, last] = this.wholeRange;
    const [from, to] = shares.map((share) => Math.min(Math.max(this.stepAt(share), first), last)).sort((a, b) => a - b);
    if (to - from > NARROWEST_ZOOM * (last - first)) this.changeAll({ zoom: from <= first && to >= last ? null : [from, to] });
  }

  /** Around the cursor. @param {number} factor */
  zoomBy(factor) {
    const centre = this.step === null ? 0.5 : this.shareOfStep(this.step);
    this.zoomTo(centre - factor / 2, centre + factor / 2);
  }

  /** A marked step draws the pointer to it: a pixel can hold many. @param {number} clientX */
  pointAt(clientX) {
    const share = this.shareAt(clientX);
    const closest = (/** @type {number[]} */ steps) => steps[nearest(steps, this.stepAt(share))];
    const isNear = this.marked.length && Math.abs(this.shareOfStep(closest(this.marked)) - share) * this.plot.clientWidth <= SNAP_PIXELS;
    this.readAll(closest(isNear ? this.marked : this.steps));
  }

  /** The view follows a cursor that leaves it. @param {number} rows */
  moveBy(rows) {
    const from = this.step === null ? nearest(this.steps, this.stepAt(0)) - Math.sign(rows) : nearest(this.steps, this.step);
    const step = this.steps[Math.min(Math.max(from + rows, 0), this.steps.length - 1)];
    const share = this.shareOfStep(step);
    if (this.view.zoom && (share < 0 || share > 1)) this.zoomTo(share - 0.5, share + 0.5);
    this.readAll(step);
  }

  /** @param {number | null} step */
  readAll(step) {
    for (const other of this.companions) other.read(step);
  }

  /** @param {number | null} step */
  read(step) {
    this.step = step;
    this.cursor.hidden = this.readout.hidden = step === null;
    if (step === null) return;
    const [share, [left, right], [width]] = [this.shareOfStep(step), this.scene.areas[0], this.chart.size];
    this.cursor.hidden = share < 0 || share > 1;
    const across = (100 * (left + Math.min(Math.max(share, 0), 1) * (right - left))) / width;
    this.cursor.style.left = `${across}%`;
    // It stays on the wider side of the cursor, so that it never covers the point.
    const room = share > 0.5 ? across - (100 * left) / width : (100 * right) / width - across;
    this.readout.style.setProperty("--room", `calc(${room}% - 0.6rem)`);
    this.readout.style.left = share > 0.5 ? `${(100 * left) / width}%` : "";
    this.readout.style.right = share > 0.5 ? "" : `${100 * (1 - right / width)}%`;
    this.readout.replaceChildren(...readoutLines(this.scene, step));
    const box = this.plot.getBoundingClientRect();
    this.readout.classList.toggle("beneath", innerHeight - box.bottom > box.top);
    this.readout.style.setProperty("--height", `${Math.max(innerHeight - box.bottom, box.top)}px`);
  }

  /** @param {string | null} key */
  lift(key) {
    one(".lifted", this.plot)?.remove();
    if (key !== null && this.curves.some((curve) => curve.key === key)) this.plot.append(lifted(this.scene, key));
  }
}

explorers.push(...all("figure:has(.plot)").map((figure) => new Explorer(figure)));

const clearReadouts = () => explorers.forEach((explorer) => explorer.read(null));
document.addEventListener("keydown", (event) => event.key === "Escape" && clearReadouts());
document.addEventListener("pointerdown", ({ target }) => target instanceof Element && !target.closest(".stage") && clearReadouts());

// The link itself does the scrolling, so that Back returns to the finding.
for (const link of all("a[data-step]")) {
  link.addEventListener("click", () => {
    const explorer = explorers.find(({ figure }) => `#${figure.id}` === link.getAttribute("href"));
    const step = Number(link.dataset.step);
    const share = explorer?.shareOfStep(step) ?? 0;
    if (share < 0 || share > 1) explorer?.changeAll({ zoom: null });
    explorer?.readAll(step);
    setTimeout(() => explorer?.plot.focus({ preventScroll: true }));
  });
}
