// Starts the frame, and runs the commands of its buttons (data-do) and of its shortcuts.
window.loadstoneFrame = (() => {
  const byId = (id) => document.getElementById(id);
  const commands = {};
  let installPrompt;

  async function run(command, subject = "", source = null) {
    try {
      await commands[command](subject, source);
    } catch (error) {
      loadstoneToast.show(error.message, { isProblem: true });
    }
  }

  function compose() {
    loadstone.openTab("Chat");
    loadstonePanes.closeOver();
    requestAnimationFrame(() => document.querySelector("#composer textarea")?.focus());
  }

  function onClick(event) {
    const source = event.target.closest("[data-do], [data-action=chat-with]");
    const opensElsewhere = source?.href && (event.ctrlKey || event.metaKey || event.shiftKey);
    if (!source || opensElsewhere) return;
    event.preventDefault();
    if (source.dataset.action) event.stopPropagation(); // or its panel would act on it too
    if (!source.closest("#model-state")) source.closest("[popover]")?.hidePopover();
    run(source.dataset.do ?? source.dataset.action, source.dataset.subject, source);
  }

  function nameWindow() {
    const tab = loadstone.tab() ?? "Chat";
    const name = tab === "Chat" ? document.querySelector(".chat-title")?.textContent : tab;
    document.title = name ? `${name} · Loadstone` : "Loadstone";
  }

  function followTab() {
    const tab = loadstone.tab() ?? "Chat";
    if (byId("frame").dataset.tab === tab) return;
    byId("frame").dataset.tab = byId("place-name").textContent = tab;
    loadstonePanes.closeOver();
    nameWindow();
    requestAnimationFrame(loadstoneRegions.redraw);
  }

  // A reload stays where it was. Gradio draws its tabs a moment after the frame.
  function returnToTab() {
    const tab = performance.getEntriesByType("navigation")[0]?.type === "reload" && loadstoneKept.tab;
    const open = () => (loadstone.tab() ? loadstone.openTab(tab) : requestAnimationFrame(open));
    if (tab) open();
    addEventListener("beforeunload", () => (loadstoneKept.tab = loadstone.tab() ?? ""));
  }

  function mountMenu() {
    const menu = byId("app-menu");
    menu.addEventListener("change", (event) => loadstoneTheme.choose(event.target.value));
    menu.addEventListener("beforetoggle", () => {
      for (const each of menu.querySelectorAll("input")) each.checked = each.value === loadstoneTheme.chosen();
      menu.querySelector("[data-do=install]").hidden = !installPrompt;
    });
  }

  function mount() {
    for (const part of [loadstonePanes, loadstoneSidebar, loadstoneDrawer, loadstoneSwitcher, loadstoneMoving]) {
      part.mount();
      Object.assign(commands, part.commands);
    }
    Object.assign(commands, {
      compose,
      tab: (name) => loadstone.openTab(name),
      dialog: (id) => byId(id).showModal(),
      help: () => byId("shortcuts").showModal(),
      api: () => open("/docs"),
      "sign-out": loadstoneSignIn.signOut,
      install: () => installPrompt.prompt().finally(() => (installPrompt = null)),
    });
    loadstoneShortcuts.mount();
    loadstoneSignIn.mount();
    mountMenu();
    document.addEventListener("click", onClick, true);
    document.addEventListener("loadstone:chat", loadstoneRegions.refresh);
    document.addEventListener("visibilitychange", () => document.hidden || loadstoneRegions.redraw());
    byId("chat-facts").addEventListener("loadstone:drawn", nameWindow);
    new MutationObserver(followTab).observe(byId("frame"), { subtree: true, attributeFilter: ["aria-selected"] });
    followTab();
    returnToTab();
  }

  addEventListener("beforeinstallprompt", (event) => (installPrompt = event));

  return { mount, run, compose };
})();
