// The message being written. It is sent once, and is never lost on its way.
window.loadstoneDraft = (() => {
  const PATIENCE_MS = 10000;
  const box = () => document.querySelector("#composer textarea");
  let inFlight = "";
  let waiting;

  function write(text) {
    box().value = text;
    box().dispatchEvent(new Event("input", { bubbles: true }));
  }

  const unsent = () => [inFlight, box().value].filter(Boolean).join("\n");

  // The box is emptied at once, so that a second Enter sends nothing and further typing is kept.
  function take() {
    if (inFlight || !box().value.trim()) return "";
    inFlight = box().value;
    write("");
    waiting = setTimeout(settle, PATIENCE_MS);
    return inFlight;
  }

  function settle(wasSent) {
    clearTimeout(waiting);
    if (inFlight && !wasSent) write(unsent());
    inFlight = "";
  }

  // Gradio reloads the page when the server comes back.
  addEventListener("pagehide", () => box() && (sessionStorage.draft = unsent()));
  // Send and Stop take each other's place, so the second of two clicks would undo the first.
  addEventListener(
    "click",
    (event) => event.detail > 1 && event.target.closest("#send, #stop") && event.stopPropagation(),
    true,
  );

  return { take, settle, saved: () => sessionStorage.draft };
})();
