// Saves the drawer's fields as they change. What is not yet saved is neither redrawn nor dropped.
window.loadstoneDrawer = (() => {
  const TYPING_PAUSE_MS = 250;
  const RETRY_MS = 2000;
  const KEEPALIVE_CHARACTERS = 15_000; // a browser lets a closing page send only 64 KiB
  const form = () => document.querySelector("#setup form");
  let unsaved = []; // { chat, subject, text }, oldest first
  let timer;

  function onInput({ target }) {
    if (target.name === "read-ahead") return loadstoneFrame.run("read-ahead", target.checked ? "on" : "off"); // no chat's own
    const change = { chat: form().dataset.chat, subject: target.name, text: target.value };
    const isOutdated = (each) => each.chat === change.chat && each.subject === change.subject;
    unsaved = [...unsaved.filter((each) => !isOutdated(each)), change];
    form().dataset.holds = "";
    saveIn(target.matches("textarea") ? TYPING_PAUSE_MS : 0);
  }

  function saveIn(delay) {
    clearTimeout(timer);
    timer = setTimeout(save, delay);
  }

  // With no chat open the first change makes one, and the others follow it there.
  function moveTo(made, from) {
    for (const each of unsaved) if (each.chat === from) each.chat = made;
    if (form().dataset.chat === from) form().dataset.chat = made;
    if (loadstoneRegions.openChat() === from) loadstone.open(made);
  }

  async function sendAll() {
    while (unsaved.length) {
      const [change] = unsaved;
      const keepalive = change.text.length < KEEPALIVE_CHARACTERS;
      const { open } = await loadstoneRegions.post("act", { action: "set-up", ...change }, { keepalive });
      unsaved = unsaved.filter((each) => each !== change);
      if (open !== change.chat) moveTo(open, change.chat);
      else if (open === loadstoneRegions.openChat()) loadstone.refresh(); // it may have a new greeting
    }
  }

  async function save() {
    if (!unsaved.length) return;
    try {
      await loadstoneRegions.inTurn(sendAll);
    } catch (error) {
      if (!document.getElementById("offline").hidden) return saveIn(RETRY_MS);
      loadstoneToast.show(error.message, { isProblem: true });
      if (unsaved[0]?.subject === "system") return; // typed text stays, for the next try
      unsaved.shift();
      saveIn(0);
    }
    if (unsaved.length) return;
    delete form().dataset.holds;
    loadstoneRegions.redraw();
  }

  // A field that has been used no longer follows its markup.
  function showSaved() {
    for (const field of form()?.elements ?? []) {
      if (field.matches("[type=radio], [type=checkbox]")) field.checked = field.defaultChecked;
      else if (field.options) field.value = field.querySelector("[selected]")?.value ?? "";
      else if (field.type === "textarea" && field.value.trim() !== field.defaultValue.trim()) {
        field.value = field.defaultValue;
      }
    }
  }

  // Until it is drawn for the open chat, a change in it would go to the one before.
  function lockIfBehind() {
    if (form()) form().inert = form().dataset.chat !== loadstoneRegions.openChat();
  }

  function mount() {
    const region = document.getElementById("setup");
    region.addEventListener("input", onInput);
    region.addEventListener("focusout", save);
    region.addEventListener("loadstone:drawn", showSaved);
    region.addEventListener("loadstone:drawn", lockIfBehind);
    document.addEventListener("loadstone:chat", lockIfBehind);
    addEventListener("beforeunload", (event) => {
      if (!unsaved.length) return;
      save();
      event.preventDefault();
    });
  }

  const commands = {
    "read-ahead": (subject) => loadstoneRegions.act("read-ahead", { subject }),
    "make-usual": (_, button) =>
      button.ariaDisabled === "true" ||
      loadstoneRegions.inTurn(() => loadstoneRegions.post("act", { action: "make-usual", chat: form().dataset.chat })),
  };

  return { mount, commands };
})();
