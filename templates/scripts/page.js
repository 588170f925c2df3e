// The theme, printing, and the place in each table.

const THEME_KEY = "reportgen-theme";
const root = document.documentElement;
const isDark = () => (root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches);
const themeLabel = () => (isDark() ? "Light theme" : "Dark theme");

/** A sandboxed frame, as in a notebook, has no storage. @param {(storage: Storage) => void} use */
function withStorage(use) {
  try {
    use(localStorage);
  } catch {
    // Then the theme lasts as long as the page.
  }
}

withStorage((storage) => (root.dataset.theme = storage.getItem(THEME_KEY) ?? ""));
const themeSwitch = button("action theme", () => {
  const theme = isDark() ? "light" : "dark";
  root.dataset.theme = theme;
  themeSwitch.textContent = themeLabel();
  withStorage((storage) => storage.setItem(THEME_KEY, theme));
}, themeLabel());
one("nav")?.append(themeSwitch);

// For browsers whose style sheets cannot open a fold.
addEventListener("beforeprint", () => {
  const folded = all("details:not([open])");
  for (const fold of folded) fold.toggleAttribute("open", true);
  addEventListener("afterprint", () => folded.forEach((fold) => fold.removeAttribute("open")), { once: true });
});

// Last, because sorting, filtering and opening folds all change what there is to scroll.
keep("tables", () => all(".scroll").map((box) => [box.scrollLeft, box.scrollTop]), (places) => {
  all(".scroll").forEach((box, index) => places[index] && box.scrollTo(places[index][0], places[index][1]));
});
