// The "Import and back up" dialog.
window.loadstoneMoving = (() => {
  const dialog = () => document.getElementById("moving");

  // One job at a time. It goes on if the dialog is closed.
  async function work(job) {
    const [progress, outcome] = ["progress", "#moving-outcome"].map((each) => dialog().querySelector(each));
    if (!progress.hidden) return;
    progress.hidden = false;
    outcome.replaceChildren();
    try {
      outcome.innerHTML = (await job())?.html ?? "";
    } catch (error) {
      outcome.append(Object.assign(document.createElement("p"), { className: "problem", textContent: error.message }));
    }
    progress.hidden = true;
    const summary = outcome.firstElementChild?.textContent;
    if (summary && !dialog().open) loadstoneToast.show(summary, { label: "Show", run: () => dialog().showModal() });
    loadstoneRegions.redraw();
  }

  function importFiles(files) {
    const body = new FormData();
    for (const file of files) body.append("files", file);
    if (files.length) work(() => loadstoneRegions.post("import-files", body));
  }

  function mount() {
    const chooser = dialog().querySelector("[type=file]");
    chooser.addEventListener("change", () => {
      importFiles(chooser.files);
      chooser.value = ""; // or the same file could not be chosen again
    });
    document.getElementById("moving-folder").addEventListener("submit", (event) => {
      event.preventDefault();
      work(() => loadstoneRegions.post("import-path", { path: document.getElementById("moving-path").value }));
    });
  }

  return { mount, commands: { backup: () => work(() => loadstoneRegions.download("backup")) } };
})();
