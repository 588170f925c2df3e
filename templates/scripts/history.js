// What the reader has set. It is kept in the browser's history, so it outlasts Back and a reload.

/** @type {Map<string, () => unknown>} */
const keptParts = new Map();

/**
 * Restore one part of the page, and save it whenever the page is left.
 * @template Part
 * @param {string} name @param {() => Part} current @param {(kept: Part) => void} restore
 */
function keep(name, current, restore) {
  keptParts.set(name, current);
  if (history.state?.[name]) restore(history.state[name]);
}

/** @param {Record<string, unknown>} more */
function saveParts(more = {}) {
  const parts = [...keptParts].map(([name, current]) => [name, current()]);
  try {
    history.replaceState({ link: history.state?.link, ...Object.fromEntries(parts), ...more }, "");
  } catch {
    // A sandboxed frame, as in a notebook, has no history of its own.
  }
}

const SAVE_DELAY_MILLISECONDS = 400; // Safari refuses more than 100 saves in 30 seconds.
let nextSave = 0;
for (const type of ["pointerup", "keyup", "input", "toggle"]) {
  addEventListener(type, () => {
    clearTimeout(nextSave);
    nextSave = setTimeout(saveParts, SAVE_DELAY_MILLISECONDS);
  }, true);
}
addEventListener("beforeunload", () => saveParts({ top: history.state?.top }));

const links = all("a[href]");
addEventListener("reportgen-reload", () => saveParts({ top: scrollY }));
links.forEach((link, index) => link.addEventListener("click", () => saveParts({ link: index })));
// After Back, the keyboard goes on from the link that was followed.
addEventListener("popstate", ({ state }) => setTimeout(() => links[state?.link]?.focus({ preventScroll: true })));
addEventListener("load", () => history.state?.top && scrollTo(0, history.state.top));

/** A fold's title may end in its number of rows, which grows while a run trains. @param {HTMLElement} fold */
const foldName = (fold) => `${fold.closest("[id]")?.id} ${one("summary", fold)?.textContent?.replace(/\d/g, "")}`;
keep("folds", () => all("details[open]").map(foldName), (open) => {
  for (const fold of all("details")) fold.toggleAttribute("open", open.includes(foldName(fold)));
});
