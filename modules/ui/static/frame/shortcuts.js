// The keys listed in templates/dialogs.html, Esc, and the arrows in lists.
window.loadstoneShortcuts = (() => {
  const IS_MAC = /Mac|iPhone|iPad/.test(navigator.platform);
  const isCovered = () => document.querySelector("dialog[open], :popover-open");

  function keysOf(event) {
    if (event.altKey || (IS_MAC ? event.ctrlKey : event.metaKey)) return "";
    if (!(IS_MAC ? event.metaKey : event.ctrlKey)) {
      return event.target.closest("input, textarea, select, [contenteditable]") ? "" : event.key;
    }
    // On a keyboard with no Latin letters, a key goes by its place.
    const key = event.key.charCodeAt(0) < 128 ? event.key.toUpperCase() : event.code.replace("Key", "");
    return ["Mod", event.shiftKey && "Shift", key].filter(Boolean).join(" ");
  }

  function escape() {
    const pane = loadstonePanes.over() ?? document.activeElement.closest("#drawer")?.id;
    const stop = document.getElementById("stop");
    if (pane) loadstonePanes.show(pane, false);
    else if (stop?.checkVisibility()) stop.click();
  }

  function onKey(event) {
    if (event.defaultPrevented || event.isComposing || !event.key) return;
    if (event.key === "Escape") return isCovered() || escape();
    const keys = keysOf(event);
    const row = [...document.querySelectorAll("#shortcuts [data-keys]")].find((each) => each.dataset.keys === keys);
    if (!row || document.querySelector("dialog[open]")) return;
    event.preventDefault();
    loadstoneFrame.run(row.dataset.command);
  }

  function arrowsMove(root, selector) {
    root.addEventListener("keydown", (event) => {
      const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
      if (!step || event.isComposing || !event.target.matches(selector)) return;
      const stops = [...root.querySelectorAll(selector)].filter((each) => each.checkVisibility());
      event.preventDefault();
      stops.at((stops.indexOf(event.target) + step) % stops.length).focus();
    });
  }

  function mount() {
    for (const key of document.querySelectorAll("#shortcuts kbd")) {
      if (key.textContent === "Mod") key.textContent = IS_MAC ? "⌘" : "Ctrl";
    }
    addEventListener("keydown", onKey);
    arrowsMove(document.getElementById("frame"), "#tabs > .tab-wrapper [role=tab]");
  }

  return { mount, arrowsMove };
})();
