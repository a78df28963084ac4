// Editing a message in place. The text lives in the chat's draft until the server has taken it.
window.loadstoneEdits = (() => {
  const edits = () => loadstoneDraft.of(loadstoneConversation.place().chat).edits;
  const slotOf = (message) => message.querySelector(".editing");

  function openBox(message) {
    const [slot, kept, { id }] = [slotOf(message), edits(), message.dataset];
    if (slot.firstChild) return;
    slot.append(document.getElementById("edit-box").content.cloneNode(true));
    const box = slot.querySelector("textarea");
    if (!message.matches(".user")) {
      slot.querySelector("[data-action=resend]").remove();
      slot.querySelector("[data-action=save]").classList.add("primary");
    }
    box.value = kept[id];
    loadstoneComposer.fit(box);
    box.addEventListener("input", () => {
      kept[id] = box.value;
      loadstoneComposer.fit(box);
    });
    slot.onkeydown = (event) => {
      const isSubmit = event.key === "Enter" && (event.ctrlKey || event.metaKey);
      if (event.isComposing || !(isSubmit || event.key === "Escape")) return;
      event.preventDefault();
      if (isSubmit) slot.querySelector(".primary").click();
      else if (box.value === original(message) || confirm("Discard your changes?")) cancel(message);
    };
  }

  const original = (message) => message.querySelector("footer [data-action=copy]")?.dataset.subject;

  function begin(message) {
    edits()[message.dataset.id] ??= original(message);
    openBox(message);
    slotOf(message).querySelector("textarea").focus();
  }

  function cancel(message) {
    delete edits()[message.dataset.id];
    slotOf(message).replaceChildren();
    message.querySelector("[data-action=edit]")?.focus();
  }

  async function submit(name, message) {
    const [kept, { id }] = [edits(), message.dataset];
    if (name === "save" && kept[id] === original(message)) return cancel(message);
    const fields = { message: id, text: kept[id] };
    if (await loadstoneConversation.act(name, fields, () => delete kept[id])) loadstoneComposer.focus();
  }

  // After a reload, or on coming back to a chat or a version.
  function restore() {
    for (const id of Object.keys(edits())) {
      const message = document.querySelector(`#rows .message[data-id="${id}"]`);
      if (message) openBox(message);
    }
  }

  return { begin, cancel, submit, restore };
})();
