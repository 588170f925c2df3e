// The page's values as a file, laid out as render/exports.py does.

/** A spreadsheet would run a field that starts like a formula. @param {string} name */
const csvText = (name) => `"${name.replace(/^\s*[=+\-@]/, "'$&").replaceAll('"', '""')}"`;

/** Of a long series the page holds three values for each stretch, which stand at its last step. @param {Column} column */
function csvColumns({ name, steps, values, stretches }) {
  if (!stretches) return [{ name, steps, values }];
  const parts = { mean: values, lowest: stretches.lows, highest: stretches.highs };
  return Object.entries(parts).map(([part, own]) => ({ name: `${name} (${part} of ${stretches.size} rows)`, steps, values: own }));
}

function csvLines() {
  const whole = columns.flatMap(csvColumns);
  /** A series with several values at one step gets as many rows there. @type {Map<number, string[][]>} */
  const rowsByStep = new Map();
  whole.forEach(({ steps, values }, position) => {
    let repeat = 0;
    steps.forEach((step, row) => {
      repeat = steps[row - 1] === step ? repeat + 1 : 0;
      const rows = rowsByStep.get(step) ?? [];
      rowsByStep.set(step, rows);
      (rows[repeat] ??= whole.map(() => ""))[position] = String(values[row]);
    });
  });
  const rows = [...rowsByStep].sort(([a], [b]) => a - b).flatMap(([step, own]) => own.map((cells) => [step, ...cells]));
  return [[stepUnit, ...whole.map(({ name }) => csvText(name))], ...rows].map((cells) => `${cells.join(",")}\n`);
}

function saveCsv() {
  // The byte-order mark tells Excel that the file is UTF-8.
  const href = URL.createObjectURL(new Blob(["\ufeff", ...csvLines()], { type: "text/csv" }));
  element("a", { href, download: "history.csv" }).click();
}

if (columns.length) {
  const saving = element("p", { className: "aside save" }, button("action", saveCsv, "Save as CSV"), ` ${logElement?.dataset.caveat}`);
  (one("#history") ?? one("#figures") ?? one("main")).append(saving);
}
