// What a reader does to a figure: the row of controls, the legend, the pointer and the keys.

const LEAST_DRAG_PIXELS = 10;
const HINT = "Drag to zoom";
const KEYS_HINT = "Arrow keys read values, plus and minus zoom, 0 resets, Escape clears";

/** Return what brings the row up to date. @param {Explorer} explorer */
function addControls(explorer) {
  const { chart, view } = explorer;
  const row = element("div", { className: "controls" });
  const smoothed = explorer.curves.find((curve) => typeof curve.weight === "number");
  const slider = element("input", { type: "range", min: "0", max: "0.999", step: "0.001" });
  slider.oninput = () => explorer.change({ weight: slider.valueAsNumber });
  if (smoothed) row.append(element("label", {}, "Smoothing", slider));
  const isLog = element("input", { type: "checkbox" });
  isLog.onchange = () => explorer.change({ isLog: isLog.checked });
  if (explorer.curves.some((curve) => curve.drawn.some((value) => value > 0))) row.append(element("label", {}, isLog, "Log"));
  const units = { [stepUnit]: { row: "Rows", epoch: "Epochs" }[stepUnit] ?? "Steps", ...(rulers.has("epoch") && { epoch: "Epochs" }), ...(rulers.has("tokens") && { tokens: "Tokens" }) };
  const unit = choice("Horizontal axis", units, (chosen) => explorer.changeAll({ unit: chosen }));
  if (rulers.size) row.append(unit);
  const hint = element("span", {}, HINT);
  const reset = button("action reset", () => {
    explorer.changeAll({ zoom: null });
    explorer.plot.focus({ preventScroll: true });
  }, "Reset zoom");
  row.append(hint, reset);
  explorer.stage.append(row);
  return () => {
    slider.value = String(view.weight ?? smoothed?.weight);
    isLog.checked = view.isLog ?? chart.panels.some((panel) => panel.y.scale !== "linear");
    unit.value = view.unit;
    for (const curve of explorer.curves) {
      one(`[data-legend="${curve.index}"] button`, explorer.figure)?.setAttribute("aria-pressed", String(!explorer.hidden.has(curve)));
    }
    hint.hidden = Boolean(view.zoom);
    reset.hidden = !view.zoom;
  };
}

/** @param {Explorer} explorer */
function addLegendSwitches(explorer) {
  for (const curve of explorer.curves.filter(({ colour }) => colour)) {
    const entry = one(`[data-legend="${curve.index}"]`, explorer.figure);
    const toggle = button("", () => {
      if (!explorer.hidden.delete(curve)) explorer.hidden.add(curve);
      explorer.change({});
    }, ...entry.childNodes);
    entry.append(toggle);
  }
}

/** @param {Explorer} explorer */
function addPointer(explorer) {
  const { plot } = explorer;
  const selection = element("div", { className: "selection", hidden: true });
  plot.append(selection);
  /** @type {number | null} */
  let start = null;
  const endDrag = () => {
    start = null;
    selection.hidden = true;
  };
  plot.onpointerdown = (event) => {
    if (event.button || !event.isPrimary) return endDrag();
    start = event.clientX;
    plot.setPointerCapture(event.pointerId);
    explorer.pointAt(event.clientX);
  };
  plot.onpointermove = ({ clientX }) => {
    explorer.pointAt(clientX);
    if (start === null) return;
    selection.hidden = Math.abs(clientX - start) < LEAST_DRAG_PIXELS;
    const left = Math.min(start, clientX) - plot.getBoundingClientRect().left;
    Object.assign(selection.style, explorer.verticalExtent, { left: `${left}px`, width: `${Math.abs(clientX - start)}px` });
  };
  plot.onpointerup = ({ clientX }) => {
    if (start !== null && Math.abs(clientX - start) >= LEAST_DRAG_PIXELS) explorer.zoomTo(explorer.shareAt(start), explorer.shareAt(clientX));
    plot.focus({ preventScroll: true });
    endDrag();
  };
  plot.onpointercancel = endDrag;
  plot.ondblclick = () => explorer.changeAll({ zoom: null });
  // A finger leaves as soon as it lifts, so its read-out stays.
  plot.onpointerleave = (event) => event.pointerType === "mouse" && explorer.readAll(null);
}

/** @param {Explorer} explorer */
function addKeys(explorer) {
  const { plot, readout } = explorer;
  plot.tabIndex = 0;
  plot.setAttribute("role", "group");
  plot.setAttribute("aria-label", KEYS_HINT);
  plot.onfocus = () => readout.setAttribute("aria-live", "polite");
  plot.onblur = () => readout.removeAttribute("aria-live");
  plot.onkeydown = (event) => {
    const stride = event.shiftKey ? 10 : 1;
    /** @type {Record<string, () => void>} */
    const actions = {
      ArrowLeft: () => explorer.moveBy(-stride),
      ArrowRight: () => explorer.moveBy(stride),
      Home: () => explorer.moveBy(-Infinity),
      End: () => explorer.moveBy(Infinity),
      "+": () => explorer.zoomBy(0.5),
      "=": () => explorer.zoomBy(0.5),
      "-": () => explorer.zoomBy(2),
      0: () => explorer.changeAll({ zoom: null }),
    };
    if (!actions[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    actions[event.key]();
  };
}
