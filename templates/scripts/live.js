// Added to a page while `reportgen build --watch` runs: reloads it when it has changed, and keeps the reader's place.
(() => {
  "use strict";
  const POLL_MILLISECONDS = 1500;
  const { beacon, stamp } = /** @type {HTMLElement} */ (document.currentScript).dataset;
  const folds = () => [...document.querySelectorAll("details")];

  function reload() {
    history.replaceState({ top: scrollY, open: folds().map((fold) => fold.open) }, "");
    location.reload();
  }

  function poll() {
    const script = document.createElement("script");
    script.src = `${beacon}?${Date.now()}`;
    script.onerror = reload; // The watch has ended, and the page is a plain one again.
    script.onload = () => {
      script.remove();
      setTimeout(poll, POLL_MILLISECONDS);
    };
    document.head.append(script);
  }

  if (history.state?.open) {
    folds().forEach((fold, index) => (fold.open = history.state.open[index] ?? fold.open));
    scrollTo(0, history.state.top);
  }
  Object.assign(window, { reportgenLive: (/** @type {string[]} */ stamps) => stamps.includes(stamp ?? "") || reload() });
  setTimeout(poll, POLL_MILLISECONDS);
})();
