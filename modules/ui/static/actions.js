// What each button in the conversation does.
window.loadstoneActions = (() => {
  const COPIED_MS = 1500;
  const inspector = () => document.getElementById("inspector");
  const act = (name, message) => loadstoneConversation.act(name, { message });

  // The notice holds the reason for each action that the model's server cannot do.
  const whyNot = (action) => document.getElementById(`cannot-${action}`)?.textContent;

  function showDisabled() {
    for (const button of document.querySelectorAll("#conversation :is([data-action=continue], [data-action=impersonate])")) {
      const reason = whyNot(button.dataset.action);
      button.ariaDisabled = reason ? "true" : null;
      button.title = reason ?? button.ariaLabel ?? "";
    }
  }

  async function copy(button, text) {
    try {
      await loadstoneClipboard.write(text);
    } catch {
      return loadstoneComposer.refuse("The browser did not allow copying. Select the text instead.");
    }
    document.getElementById("announcement").replaceChildren("Copied.");
    button.classList.add("copied");
    setTimeout(() => button.classList.remove("copied"), COPIED_MS);
  }

  async function inspect(message) {
    const { text, files } = loadstoneComposer.draft();
    try {
      const { chat } = loadstoneConversation.place();
      inspector().innerHTML = (await loadstoneWire.ask("prompt", { chat, message, text, files })).html;
      inspector().showModal();
    } catch (error) {
      loadstoneComposer.fail(error);
    }
  }

  function remove(message) {
    const isVersion = message.querySelector(".versions");
    const question = isVersion ? "Delete this version, and every message that follows it?" : "Delete this message?";
    if (confirm(question)) return act("remove", message.dataset.id);
  }

  function perform(button, message) {
    const { action, subject } = button.dataset;
    const id = message?.dataset.id;
    const special = {
      tab: () => loadstone.openTab(subject),
      copy: () => copy(button, subject),
      "copy-code": () => copy(button, button.closest(".code-block").querySelector("code").textContent),
      inspect: () => inspect(id),
      receipt: () => loadstoneReceipts.toggle(button, message),
      replay: () => loadstoneReceipts.replay(button),
      "cancel-replay": () => loadstoneReceipts.cancel(button.closest(".slip")),
      close: () => inspector().close(),
      choose: () => act("choose", subject),
      remove: () => remove(message),
      edit: () => loadstoneEdits.begin(message),
      cancel: () => loadstoneEdits.cancel(message),
      save: () => loadstoneEdits.submit("save", message),
      resend: () => loadstoneEdits.submit("resend", message),
      earlier: () => loadstoneTranscript.load("earlier"),
      later: () => loadstoneTranscript.load("later"),
      end: loadstoneTranscript.toEnd,
      send: loadstoneComposer.send,
      stop: loadstoneComposer.stop,
      impersonate: loadstoneComposer.impersonate,
      dismiss: () => loadstoneComposer.refuse(""),
      attach: loadstoneAttachments.choose,
      detach: () => loadstoneAttachments.remove(subject),
    };
    if (whyNot(action)) return loadstoneComposer.refuse(whyNot(action));
    return action in special ? special[action]() : act(action, id);
  }

  async function onClick(event) {
    if (event.target === inspector()) return inspector().close(); // on its backdrop
    const button = event.target.closest("[data-action]");
    // Buttons take each other's place, so the second of two clicks would undo the first.
    const isRepeat = event.detail > 1 && !button?.closest(".versions");
    if (!button || isRepeat || button.isBusy) return;
    const message = button.closest(".message");
    if (message && button.matches("[data-action=choose], [data-action=edit]")) loadstoneTranscript.holdAt(message);
    button.isBusy = true;
    try {
      await perform(button, message);
    } finally {
      button.isBusy = false;
    }
    if (document.activeElement === document.body) loadstoneComposer.focus(); // the button has gone
  }

  function mount() {
    document.getElementById("conversation").addEventListener("click", onClick);
    inspector().addEventListener("keydown", (event) => event.key === "Escape" && event.stopPropagation());
  }

  return { mount, showDisabled };
})();
