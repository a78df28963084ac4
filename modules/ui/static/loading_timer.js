// Gradio's loading screen counts seconds at every frame, and goes on for ever once it is removed.
// That costs an idle page a tenth of a core. The timer keeps the requestAnimationFrame that it
// first sees, so it is given one of its own, which can refuse it a frame.
window.loadstoneLoadingTimer = (() => {
  const request = window.requestAnimationFrame;
  let isStopping = false;
  window.requestAnimationFrame = (callback) => (isStopping ? 0 : request(callback));

  // Only for a moment, since the timers of extensions' components ask in the same way.
  function stop() {
    window.requestAnimationFrame = request;
    isStopping = true;
    request(() => request(() => (isStopping = false)));
  }

  return { stop };
})();
