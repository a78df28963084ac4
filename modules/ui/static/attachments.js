// Files for the next message. The server reads each one, and the draft keeps its text.
window.loadstoneAttachments = (() => {
  const SENT_BYTES = 64 * 2 ** 20; // far more than the server takes, so it is the one to refuse
  const find = (selector) => document.querySelector(`#composer ${selector}`);
  const reading = new Set();
  let queue = Promise.resolve(); // in turn, since each leaves less room for the next

  const beingRead = (draft) => [...reading].filter((each) => each.draft === draft);
  const isReading = (draft) => beingRead(draft).length > 0;

  function chip({ name, tokens, is_estimate }, index) {
    const item = document.getElementById("chip").content.firstChild.cloneNode(true);
    const [button, isRead] = [item.querySelector("button"), tokens !== undefined];
    const cost = isRead && `${is_estimate ? "about " : ""}${tokens.toLocaleString("en")} tokens`;
    item.querySelector("bdi").textContent = name;
    item.querySelector("small").textContent = cost || "reading…";
    button.title = button.ariaLabel = `Remove ${name}`;
    button.dataset.subject = index;
    if (!isRead) button.remove();
    return item;
  }

  const draw = (draft) => find(".chips").replaceChildren(...[...draft.files, ...beingRead(draft)].map(chip));

  async function read(file, draft) {
    const taken = draft.files.reduce((sum, each) => sum + each.tokens, 0);
    const bytes = await file.slice(0, SENT_BYTES).arrayBuffer().catch(() => null);
    if (!bytes) return `${file.name} cannot be read. If it is a folder, attach the files in it.`;
    try {
      const route = `attach?${new URLSearchParams({ name: file.name, taken })}`;
      const attachment = await loadstoneWire.ask(route, new Blob([bytes]));
      draft.files.push(attachment);
    } catch (error) {
      return loadstoneWire.explain(error);
    }
  }

  function add(files) {
    const [draft, problems] = [loadstoneComposer.draft(), []];
    for (const file of files) {
      const entry = { name: file.name, draft };
      reading.add(entry);
      queue = queue.then(async () => {
        problems.push(await read(file, draft));
        reading.delete(entry);
        loadstoneComposer.refuse(problems.filter(Boolean).join("\n"));
        loadstoneComposer.show();
      });
    }
    loadstoneComposer.show();
    loadstoneComposer.focus();
  }

  function remove(index) {
    loadstoneComposer.draft().files.splice(Number(index), 1);
    loadstoneComposer.show();
    loadstoneComposer.focus();
  }

  function onDrag(event) {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.getElementById("composer").classList.toggle("receiving", event.type === "dragover");
    if (event.type === "drop") add(event.dataTransfer.files);
  }

  function mount() {
    find("input").addEventListener("change", ({ target }) => {
      add([...target.files]);
      target.value = ""; // or the same file could not be chosen again
    });
    find("textarea").addEventListener("paste", (event) => {
      const { files, types } = event.clipboardData;
      // An office program copies text together with a picture of it.
      const isText = types.includes("text/plain") && files[0]?.type.startsWith("image/");
      if (!files.length || isText) return;
      event.preventDefault();
      add(files);
    });
    for (const type of ["dragover", "dragleave", "drop"]) {
      document.getElementById("conversation").addEventListener(type, onDrag);
    }
  }

  return { mount, draw, isReading, remove, choose: () => find("input").click() };
})();
