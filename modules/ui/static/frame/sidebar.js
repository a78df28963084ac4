// The list of chats: searching it, scrolling it, and what can be done with a chat in it.
window.loadstoneSidebar = (() => {
  const NEAR_END_PIXELS = 400;
  const byId = (id) => document.getElementById(id);
  const rowOf = (chat) => document.querySelector(`.chat-row[data-key="${chat}"]`);
  const act = (action, fields) => loadstoneRegions.act(action, fields);
  let chosen = {}; // the chat whose menu was opened last
  let isGrowing = false;

  function open(chat, message) {
    loadstone.open(chat, message);
    loadstoneRegions.refresh();
    // On a phone, the keyboard would cover the chat that was asked for.
    if (loadstonePanes.over() && chat) loadstonePanes.closeOver();
    else loadstoneFrame.compose();
  }

  function search(query) {
    Object.assign(loadstoneRegions.view, { query, pages: 1 });
    byId("chats").scrollTop = 0;
    loadstoneRegions.refresh();
  }

  function more() {
    if (isGrowing || !byId("chats").querySelector(".more")) return;
    isGrowing = true;
    loadstoneRegions.view.pages++;
    loadstoneRegions.refresh();
  }

  function openMenu(_, button) {
    const [menu, { left, top, bottom }] = [byId("chat-menu"), button.getBoundingClientRect()];
    chosen = { ...button.closest(".chat-row").dataset };
    const absent = { plain: ["unpin"], pinned: ["pin"], temporary: ["pin", "unpin"] }[chosen.kind];
    for (const item of menu.children) item.hidden = absent.includes(item.dataset.do);
    menu.showPopover();
    const fitsBelow = bottom + menu.offsetHeight < innerHeight;
    menu.style.top = `${fitsBelow ? bottom : top - menu.offsetHeight}px`;
    menu.style.left = `${Math.min(left, innerWidth - menu.offsetWidth - 8)}px`;
    menu.firstElementChild.focus();
  }

  function rename() {
    const { key: chat, title } = chosen;
    const box = Object.assign(document.createElement("input"), { value: title, ariaLabel: "Chat title", dir: "auto" });
    box.dataset.holds = "";
    box.addEventListener("keydown", (event) => {
      if (event.isComposing || !["Enter", "Escape"].includes(event.key)) return;
      event.preventDefault();
      if (event.key === "Escape") box.value = title;
      rowOf(chat).querySelector("a").focus();
    });
    box.addEventListener("blur", () => {
      box.remove();
      if (box.value.trim() && box.value !== title) loadstoneFrame.run("retitle", { chat, text: box.value });
    });
    rowOf(chat)?.append(box);
    box.focus();
    box.select();
  }

  async function remove() {
    const { key: chat, title } = chosen;
    const wasOpen = chat === loadstoneRegions.openChat();
    if (wasOpen) loadstone.open("");
    await act("delete", { chat });
    document.querySelector("#sidebar .new").focus(); // its row had the focus
    const undo = () => loadstoneFrame.run("restore", { chat, wasOpen });
    loadstoneToast.show(`Deleted “${title || "Empty chat"}”`, { label: "Undo", run: undo });
  }

  function onSearchKey(event) {
    if (event.key === "Enter" && !event.isComposing) byId("chats").querySelector("a")?.click();
    if (event.key === "Escape" && event.target.value) {
      event.preventDefault();
      search((event.target.value = ""));
    }
  }

  function mount() {
    const list = byId("chats");
    byId("chat-search").addEventListener("input", (event) => search(event.target.value));
    byId("chat-search").addEventListener("keydown", onSearchKey);
    list.addEventListener("loadstone:drawn", () => (isGrowing = false));
    list.addEventListener("scroll", () => {
      if (list.scrollHeight - list.scrollTop - list.clientHeight < NEAR_END_PIXELS) more();
    });
    loadstoneShortcuts.arrowsMove(byId("sidebar"), "#chat-search, .chat-row a");
    loadstoneShortcuts.arrowsMove(byId("chat-menu"), "button");
  }

  const commands = {
    "new-chat": () => open(""),
    temporary: async () => open((await act("temporary")).open),
    "chat-with": async (subject) => open((await act("chat-with", { subject, chat: loadstoneRegions.openChat() })).open),
    open: (message, link) => open(link.closest(".chat-row").dataset.key, Number(message) || undefined),
    search() {
      loadstone.openTab("Chat");
      requestAnimationFrame(() => {
        loadstonePanes.show("sidebar", true);
        byId("chat-search").focus();
        byId("chat-search").select();
      });
    },
    more,
    "chat-menu": openMenu,
    rename,
    retitle: (fields) => act("rename", fields),
    pin: () => act("pin", { chat: chosen.key }),
    unpin: () => act("unpin", { chat: chosen.key }),
    export: (suffix) => loadstoneRegions.download(`export/${suffix}`, { chat: chosen.key }),
    delete: remove,
    async restore({ chat, wasOpen }) {
      await act("restore", { chat });
      if (wasOpen && !loadstoneRegions.openChat()) loadstone.open(chat);
      if (document.activeElement === document.body) loadstoneComposer.focus(); // Undo had it
    },
  };

  return { mount, commands };
})();
