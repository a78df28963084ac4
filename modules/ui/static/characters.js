// Guards what has been typed into the Characters tab's editors. The server knows none of it.
window.loadstoneCharacters = (() => {
  const editorOf = (event) => event.target.closest?.("#characters .editor");
  const isUnsaved = () => document.querySelector("#characters .editor:is(.typed, .unsaved)");

  addEventListener("input", (event) => editorOf(event)?.classList.add("typed"), true);
  addEventListener("reset", (event) => editorOf(event)?.classList.remove("typed"), true);
  addEventListener("beforeunload", (event) => isUnsaved() && event.preventDefault());
  addEventListener(
    "click",
    (event) => {
      const leaves = editorOf(event) && event.target.closest("[data-action=show]");
      const repeats = editorOf(event) && event.detail > 1 && event.target.closest("[data-action]");
      if (repeats || (leaves && isUnsaved() && !confirm("Leave without saving your changes?"))) {
        event.stopPropagation(); // a double click on Save would make two of a new character
      }
    },
    true,
  );

  const form = () => Object.fromEntries(new FormData(document.querySelector("#characters form") ?? undefined));

  return { form };
})();
