// Added to a page while `reportgen build --watch` runs: reloads it when it has changed, and keeps the reader's place.
(() => {
  "use strict";
  const POLL_MILLISECONDS = 1500;
  const { beacon, stamp } = /** @type {HTMLElement} */ (document.currentScript).dataset;
  // The beacon is gone when the watch has ended, but also for a moment if the output was deleted and is being rebuilt.
  const MISSES_OF_AN_ENDED_WATCH = 5;
  let misses = 0;

  function reload() {
    dispatchEvent(new Event("reportgen-reload")); // history.js then saves what the reader has set.
    location.reload();
  }

  function poll() {
    const script = document.createElement("script");
    script.src = `${beacon}?${Date.now()}`;
    const next = (/** @type {boolean} */ wasFound) => {
      script.remove();
      misses = wasFound ? 0 : misses + 1;
      if (misses < MISSES_OF_AN_ENDED_WATCH) setTimeout(poll, POLL_MILLISECONDS);
      else reload();
    };
    script.onload = () => next(true);
    script.onerror = () => next(false);
    document.head.append(script);
  }

  Object.assign(window, { reportgenLive: (/** @type {string[]} */ stamps) => stamps.includes(stamp ?? "") || reload() });
  setTimeout(poll, POLL_MILLISECONDS);
})();
