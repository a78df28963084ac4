// Keeps a preset's unsaved edits when its tab is drawn again, and asks before the page is left.
window.loadstonePresets = (() => {
  const isUnsaved = () => document.querySelector("#presets form.unsaved") !== null;

  function form() {
    const fields = Object.fromEntries(new FormData(document.querySelector("#presets form") ?? undefined));
    return isUnsaved() ? fields : { "preset-opened": fields["preset-opened"] };
  }

  addEventListener("beforeunload", (event) => isUnsaved() && event.preventDefault());

  return { form };
})();
