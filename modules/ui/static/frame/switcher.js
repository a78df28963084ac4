// The top bar's list of models.
window.loadstoneSwitcher = (() => {
  const byId = (id) => document.getElementById(id);
  const choices = () => [...byId("model-list").querySelectorAll("button")];

  function filter() {
    const words = byId("model-search").value.toLowerCase().split(/\s+/);
    for (const each of choices()) each.hidden = !words.every((word) => each.textContent.toLowerCase().includes(word));
  }

  function mount() {
    const [switcher, box] = [byId("switcher"), byId("model-search")];
    switcher.addEventListener("beforetoggle", () => {
      switcher.style.setProperty("--left", `${byId("model-button").getBoundingClientRect().left}px`);
      box.value = "";
      filter();
    });
    switcher.addEventListener("toggle", (event) => event.newState === "open" && loadstoneRegions.redraw());
    box.addEventListener("input", filter);
    box.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.isComposing) return;
      event.preventDefault();
      choices().find((each) => !each.hidden)?.click();
    });
    byId("model-list").addEventListener("loadstone:drawn", filter);
    loadstoneShortcuts.arrowsMove(switcher, "input, #model-list button");
  }

  const commands = {
    switcher: () => byId("switcher").togglePopover(),
    async load(subject, button) {
      if (button.ariaCurrent) return;
      const { say, tab } = await loadstoneRegions.act("load", { subject });
      if (say) loadstoneToast.show(say);
      if (tab) loadstone.openTab(tab);
    },
    "cancel-load": () => loadstoneRegions.act("cancel-load"),
    unload: () => loadstoneRegions.act("unload"),
  };

  return { mount, commands };
})();
