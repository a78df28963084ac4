// The page's side of modules/ui/panel.py.
window.loadstone = (() => {
  const TYPING_PAUSE_MS = 60;
  let typing;

  // Requests are numbered, since the server may answer a later one first.
  let requests = 0;
  const place = () => JSON.stringify({ ...loadstoneConversation.place(), request: ++requests });
  const lastRequest = () => requests;
  const open = (chat, message) => loadstoneConversation.open(chat, message);
  const refresh = () => loadstoneConversation.refresh();

  function redraw(root, parts, partial) {
    parts.forEach((html, index) => {
      loadstonePatch(root.children[index] ?? root.appendChild(document.createElement("div")), html);
    });
    while (!partial && root.children.length > parts.length) root.lastChild.remove();
  }

  function onInput(event, send) {
    const { target } = event;
    if (target.dataset.upload) {
      const { upload, subject = "" } = target.dataset;
      const refuse = (error) => loadstoneToast.show(error.message, { isProblem: true });
      return loadstoneFiles.read(target).then((files) => send(upload, subject, target.form, files), refuse);
    }
    if (!target.form) return;
    if (target.dataset.sets) target.form.elements[target.dataset.sets].value = target.value;
    const slider = target.form.querySelector(`[data-sets="${target.name}"]`);
    if (slider) slider.value = target.value;
    const live = target.closest("[data-live]");
    if (!live) return;
    clearTimeout(typing);
    const report = () => send(live.dataset.live || "edit", "", target.form);
    if (target.matches("select, [type=checkbox]")) report();
    else typing = setTimeout(report, TYPING_PAUSE_MS);
  }

  function openTab(name) {
    const tabs = [...document.querySelectorAll("#tabs [role=tab]")];
    tabs.find((tab) => tab.textContent.trim() === name)?.click();
  }

  function onClick(event, send) {
    const button = event.target.closest("[data-action]");
    if (!button) return;
    const { action, subject = "", confirm: question } = button.dataset;
    if (action === "tab") {
      openTab(subject);
    } else if (action === "copy") {
      loadstoneClipboard.write(subject);
    } else if (!question || confirm(question)) {
      clearTimeout(typing);
      send(action, subject, button.closest("form"));
      if (action === "install") openTab("Loaders"); // which shows the progress
    }
  }

  function mountPanel(element, props, trigger, watch) {
    const root = element.querySelector(".panel");
    let drawnAt = 0;
    let drawnFor = 0;
    let typedFor = 0;
    const draw = () => {
      const value = props.value;
      if (!value?.parts) return;
      if (value.request ? value.request < drawnFor : value.drawn_at < drawnAt) return;
      if (value.as_of < Math.max(drawnFor, typedFor)) return; // the user did not wait for this
      if (value.unasked) {
        if (!root.querySelector("form")) redraw(root, value.parts);
        return;
      }
      drawnFor = value.request ?? drawnFor;
      redraw(root, value.parts, value.partial);
      if (value.drawn_at !== drawnAt) {
        if (value.fresh) root.querySelectorAll("form").forEach((form) => form.reset());
        if (value.extras) loadstoneExtras.apply(value.extras, send);
        if ("open" in value) open(value.open);
        if (value.download) loadstoneFiles.save(value.download);
        if (value.reveal) root.querySelector(".card")?.scrollIntoView({ block: "nearest" });
      }
      drawnAt = value.drawn_at;
    };
    const send = (action, subject, source, files = []) => {
      const fields = new FormData(source ?? root.querySelector("form") ?? undefined);
      const form = Object.fromEntries(fields);
      trigger("click", { action, subject, form, files, place: place(), request: requests });
    };
    root.addEventListener("click", (event) => onClick(event, send));
    root.addEventListener("input", (event) => {
      typedFor = ++requests;
      onInput(event, send);
    });
    root.addEventListener("submit", (event) => {
      event.preventDefault();
      event.target.querySelector("button")?.click();
    });
    watch("value", draw);
    draw();
  }

  const tab = () => document.querySelector("#tabs [role=tab][aria-selected=true]")?.textContent.trim();

  return { mountPanel, redraw, tab, openTab, place, lastRequest, open, refresh };
})();
