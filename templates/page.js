// Adds to a page that is complete without it. Text from the log enters the page only as text nodes.
(() => {
  "use strict";
  const all = (selector, root = document) => [...root.querySelectorAll(selector)];

  function element(tag, className, ...children) {
    const made = document.createElement(tag);
    if (className) made.className = className;
    made.append(...children);
    return made;
  }

  function button(className, onClick, ...children) {
    const made = element("button", className, ...children);
    made.type = "button";
    made.addEventListener("click", () => onClick(made));
    return made;
  }

  // Figures

  const nearest = (xs, x) => xs.reduce((best, own, at) => (Math.abs(own - x) < Math.abs(xs[best] - x) ? at : best), 0);
  const written = (value) => (value && Math.abs(value) < 1e-3 ? value.toExponential() : String(value));
  const position = (x) => (x >= 10000 ? x.toLocaleString("en") : String(x));

  function liven(figure) {
    const { axis, range, area, curves } = JSON.parse(figure.querySelector("script").textContent);
    const [left, right, top, bottom] = area;
    const plot = figure.querySelector(".plot");
    const cursor = element("div", "cursor");
    const readout = element("div", "readout");
    const hidden = new Set();
    const visible = () => curves.filter((curve) => !hidden.has(curve.index));
    const logged = () => [...new Set(visible().flatMap((curve) => curve.x))].sort((a, b) => a - b);
    const entry = (curve) => figure.querySelector(`[data-legend="${curve.index}"]`);
    let current = null;

    function line(curve, x) {
      const at = nearest(curve.x, x);
      const value = element("strong", "", written(curve.y[at]) + curve.suffix);
      const elsewhere = curve.x[at] === x ? "" : ` at ${position(curve.x[at])}`;
      return element("div", "", entry(curve).querySelector(".swatch").cloneNode(), `${curve.label} `, value, elsewhere);
    }

    function show(x) {
      current = x;
      cursor.hidden = readout.hidden = x === null || !visible().length;
      if (readout.hidden) return;
      const share = (x - range[0]) / (range[1] - range[0]);
      cursor.hidden = share > 1;
      cursor.style.left = `${100 * (left + share * (right - left))}%`;
      readout.style.left = share > 0.5 ? `${100 * left}%` : "";
      readout.style.right = share > 0.5 ? "" : `${100 * (1 - right)}%`;
      const epoch = curves.map((curve) => curve.epochs?.[curve.x.indexOf(x)]).find(Number.isFinite);
      const heading = `${axis} ${position(x)}${epoch === undefined ? "" : `, epoch ${epoch}`}`;
      readout.replaceChildren(element("div", "", heading), ...visible().map((curve) => line(curve, x)));
    }

    function point(event) {
      const box = plot.getBoundingClientRect();
      const share = ((event.clientX - box.left) / box.width - left) / (right - left);
      const xs = logged();
      showEverywhere(xs[nearest(xs, range[0] + share * (range[1] - range[0]))] ?? null);
    }

    function press(event) {
      const xs = logged();
      const stride = event.shiftKey ? 10 : 1;
      const at = current === null ? -1 : nearest(xs, current);
      const next = { ArrowLeft: at - stride, ArrowRight: at + stride, Home: 0, End: xs.length }[event.key];
      if (event.key === "Escape") showEverywhere(null);
      if (next === undefined || !xs.length) return;
      event.preventDefault();
      showEverywhere(xs[Math.max(0, Math.min(next, xs.length - 1))]);
    }

    for (const curve of curves) {
      const toggle = button("", (self) => {
        const shown = hidden.delete(curve.index);
        if (!shown) hidden.add(curve.index);
        self.setAttribute("aria-pressed", shown);
        for (const part of all(`[data-curve="${curve.index}"]`, plot)) part.style.display = shown ? "" : "none";
        show(current);
      }, ...entry(curve).childNodes);
      toggle.setAttribute("aria-pressed", true);
      entry(curve).append(toggle);
    }
    Object.assign(cursor.style, { top: `${100 * top}%`, height: `${100 * (bottom - top)}%` });
    plot.append(cursor, readout);
    plot.tabIndex = 0;
    plot.setAttribute("role", "group");
    plot.setAttribute("aria-label", "Use the arrow keys to read values");
    plot.addEventListener("pointermove", point);
    plot.addEventListener("pointerdown", point);
    plot.addEventListener("keydown", press);
    // A finger leaves as soon as it lifts, so its read-out stays until the focus moves on.
    plot.addEventListener("pointerleave", (event) => event.pointerType === "mouse" && showEverywhere(null));
    plot.addEventListener("focus", () => readout.setAttribute("aria-live", "polite"));
    plot.addEventListener("blur", () => readout.removeAttribute("aria-live"));
    show(null);
    return show;
  }

  const figures = all("figure:has(.plot)").map(liven);
  const showEverywhere = (x) => figures.forEach((show) => show(x));
  document.addEventListener("pointerdown", (event) => event.target.closest(".plot") || showEverywhere(null));

  for (const link of all("a[data-step]")) {
    link.addEventListener("click", (event) => {
      event.preventDefault();
      const figure = document.querySelector(link.hash);
      figure.scrollIntoView({ block: "center" });
      figure.querySelector(".plot").focus({ preventScroll: true });
      showEverywhere(Number(link.dataset.step));
    });
  }

  // Tables

  function csvField(cell) {
    if (cell.dataset.value) return cell.dataset.value;
    const text = cell.tagName === "TD" ? "" : (cell.querySelector(".key") ?? cell).textContent;
    // A spreadsheet would run a field that starts like a formula.
    return text && `"${text.replace(/^\s*[=+\-@]/, "'$&").replaceAll('"', '""')}"`;
  }

  for (const table of all('[data-action="save"]')) {
    const save = () => {
      const lines = [...table.rows].map((row) => `${[...row.cells].map(csvField).join(",")}\r\n`);
      const link = element("a");
      // The byte-order mark tells Excel that the file is UTF-8.
      link.href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" }));
      link.download = "evaluations.csv";
      link.click();
    };
    table.closest("section").append(button("action", save, "Save as CSV"));
  }

  function sortBy(table, header) {
    const direction = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of all("th", table)) other.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
    const keyed = [...table.tBodies[0].rows].map((row) => {
      const { dataset, textContent } = row.cells[header.cellIndex];
      const key = dataset.value ? Number(dataset.value) : textContent;
      return { row, key, missing: key === "–" || Number.isNaN(key) };
    });
    const order = (a, b) => (typeof a === "number" ? a - b : a.localeCompare(b, "en", { numeric: true }));
    keyed.sort((a, b) => a.missing - b.missing || (a.missing ? 0 : direction * order(a.key, b.key)));
    table.tBodies[0].append(...keyed.map(({ row }) => row));
  }

  for (const table of all('[data-action="sort"]')) {
    for (const header of all("th", table)) header.append(button("", () => sortBy(table, header), ...header.childNodes));
  }

  // The page

  const root = document.documentElement;
  const isDark = () => (root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches);
  const themeLabel = () => (isDark() ? "Light theme" : "Dark theme");
  const switchTheme = (self) => {
    root.dataset.theme = isDark() ? "light" : "dark";
    self.textContent = themeLabel();
  };
  document.querySelector("nav")?.append(button("action", switchTheme, themeLabel()));

  addEventListener("beforeprint", () => {
    const folded = all("details:not([open])");
    for (const details of folded) details.open = true;
    addEventListener("afterprint", () => folded.forEach((details) => (details.open = false)), { once: true });
  });
})();
