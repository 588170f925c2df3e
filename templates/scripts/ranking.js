// The comparison's tables: sorting, filtering, and lifting a row's curve.

/** Each group's or lone run's row, with its members after it. @param {HTMLElement} table */
function rowBlocks(table) {
  /** @type {HTMLElement[][]} */
  const blocks = [];
  for (const row of all("tbody tr", table)) {
    if (row.classList.contains("member")) blocks[blocks.length - 1].push(row);
    else blocks.push([row]);
  }
  return blocks;
}

/** Members stay with their group. @param {HTMLElement} table @param {HTMLElement} header @param {boolean} isAscending */
function sortBy(table, header, isAscending = header.getAttribute("aria-sort") !== "ascending") {
  const direction = isAscending ? 1 : -1;
  const position = all("th", table).indexOf(header);
  for (const other of all("th", table)) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
  const order = (/** @type {HTMLElement} */ first, /** @type {HTMLElement} */ second) => {
    const [a, b] = [first, second].map((row) => all("td", row)[position]);
    const [textOfA, textOfB] = [a.textContent || "–", b.textContent || "–"];
    if (textOfA === "–" || textOfB === "–") return Number(textOfA === "–") - Number(textOfB === "–");
    if (a.dataset.value && b.dataset.value) return direction * (Number(a.dataset.value) - Number(b.dataset.value));
    return direction * textOfA.localeCompare(textOfB, "en", { numeric: true });
  };
  const blocks = rowBlocks(table).map(([head, ...members]) => [head, ...members.sort(order)]);
  one("tbody", table).append(...blocks.sort(([a], [b]) => order(a, b)).flat());
}

/** @param {HTMLElement} bar */
function addFilter(bar) {
  const name = element("input", { type: "search", className: "action", placeholder: "Filter by name", oninput: apply });
  name.setAttribute("aria-label", "Filter by name");
  const status = choice("Filter by status", { "": "Any status", ...JSON.parse(bar.dataset.statuses ?? "{}") }, apply);
  const finding = choice("Filter by finding", { "": "With or without findings", ...JSON.parse(bar.dataset.findings ?? "{}") }, apply);
  const tally = element("output", { className: "aside" });
  const fields = [name, status, finding];
  // The browser's own memory of a field would show its text without applying it.
  for (const field of fields) field.setAttribute("autocomplete", "off");
  bar.append(...fields, tally);
  keep("filter", () => fields.map((field) => field.value), (values) => {
    fields.forEach((field, index) => (field.value = values[index]));
    for (const select of [status, finding]) select.selectedIndex = Math.max(select.selectedIndex, 0);
    apply();
  });
  // Following a link takes the focus, and Back should give it to the filter again.
  let focused = -1;
  addEventListener("focusin", ({ target }) => {
    if (!(target instanceof HTMLAnchorElement)) focused = fields.findIndex((field) => field === target);
  });
  addEventListener("pageshow", () => fields[focused]?.focus({ preventScroll: true }));
  keep("focus", () => ({ focused }), (kept) => (focused = kept.focused));

  /** @param {HTMLElement} row */
  function matches(row) {
    const names = `${row.dataset.group} ${one("td", row).textContent}`.toLowerCase();
    const hasFinding = !finding.value || row.dataset.findings?.split(" ").includes(finding.value);
    return names.includes(name.value.trim().toLowerCase()) && (!status.value || row.dataset.status?.split(" ").includes(status.value)) && hasFinding;
  }

  function apply() {
    const runs = all(".ranking tr:is(.run, .member)");
    for (const row of runs) row.hidden = !matches(row);
    for (const [head, ...members] of all(".ranking").flatMap(rowBlocks)) {
      if (members.length) head.hidden = members.every((row) => row.hidden);
    }
    for (const section of all("section:has(.ranking)")) section.hidden = all(".ranking tbody tr", section).every((row) => row.hidden);
    const shown = runs.filter((row) => !row.hidden).length;
    tally.value = shown < runs.length ? `${shown} of ${runs.length} runs` : "";
  }
}

for (const table of all(".ranking")) {
  for (const header of all("th", table)) header.append(button("", () => sortBy(table, header), ...header.childNodes));
  const sorted = () => one("th[aria-sort]", table);
  const sorting = () => ({ title: sorted()?.textContent, order: sorted()?.getAttribute("aria-sort") });
  keep(`sorting ${table.closest("section")?.id}`, sorting, ({ title, order }) => {
    const header = all("th", table).find(({ textContent }) => textContent === title);
    if (header) sortBy(table, header, order === "ascending");
  });
  const lift = (/** @type {EventTarget | null} */ target) => {
    const key = target instanceof Element ? target.closest("tr")?.dataset.group : null;
    for (const explorer of explorers) explorer.lift(key ?? null);
  };
  for (const type of ["pointerover", "focusin"]) table.addEventListener(type, ({ target }) => lift(target));
  for (const type of ["pointerleave", "focusout"]) table.addEventListener(type, () => lift(null));
}
all("nav[data-statuses]").forEach(addFilter);
