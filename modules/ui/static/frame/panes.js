// Opens and closes the sidebar and the drawer. In a narrow window they slide over the chat.
window.loadstonePanes = (() => {
  const NARROW = { sidebar: matchMedia("(max-width: 760px)"), drawer: matchMedia("(max-width: 1180px)") };
  const byId = (id) => document.getElementById(id);
  const opener = (name) => document.querySelector(`#top-bar [aria-controls=${name}]`);
  const isOpen = (name) => byId("frame").dataset[name] === "open";
  const over = () => Object.keys(NARROW).find((name) => isOpen(name) && NARROW[name].matches);

  function show(name, isWanted) {
    const hadFocus = byId(name).contains(document.activeElement);
    byId("frame").dataset[name] = isWanted ? "open" : "closed";
    opener(name).ariaExpanded = isWanted;
    byId("scrim").hidden = !over();
    for (const id of ["tabs", "top-bar", "sidebar", "drawer"]) {
      byId(id)?.toggleAttribute("inert", Boolean(over()) && id !== over());
    }
    if (!isWanted && hadFocus) opener(name).focus();
    if (isWanted && (name === "drawer" || over())) byId(name).querySelector("button").focus();
    if (isWanted) loadstoneRegions.redraw();
  }

  function toggle(name) {
    const isElsewhere = loadstone.tab() !== "Chat";
    const isWanted = !isOpen(name) || isElsewhere;
    loadstone.openTab("Chat");
    closeOver();
    if (name === "sidebar" && !NARROW.sidebar.matches) loadstoneKept.sidebar = isWanted ? "open" : "closed";
    if (isElsewhere) requestAnimationFrame(() => show(name, isWanted)); // once the tab is on show
    else show(name, isWanted);
  }

  const closeOver = () => over() && show(over(), false);

  function mount() {
    const fitSidebar = () => show("sidebar", !NARROW.sidebar.matches && loadstoneKept.sidebar !== "closed");
    NARROW.sidebar.addEventListener("change", fitSidebar);
    NARROW.drawer.addEventListener("change", () => show("drawer", false));
    show("drawer", false);
    fitSidebar();
  }

  const commands = { sidebar: () => toggle("sidebar"), drawer: () => toggle("drawer"), "close-over": closeOver };

  return { mount, commands, show, over, closeOver };
})();
