// Unfolds a reply's receipt, and replays it. The page owns both, so they outlast any redrawing.
window.loadstoneReceipts = (() => {
  function complain(place, error) {
    const problem = Object.assign(document.createElement("p"), { className: "problem", textContent: loadstoneWire.explain(error) });
    place.replaceChildren(problem);
    place.drawn = null;
  }

  async function toggle(button, message) {
    const slot = message.querySelector(".receipts");
    const isOpen = slot.hasChildNodes();
    button.ariaExpanded = String(!isOpen);
    loadstoneTranscript.holdAt(message);
    if (isOpen) {
      slot.querySelectorAll(".slip").forEach(cancel);
      return slot.replaceChildren();
    }
    try {
      const { chat } = loadstoneConversation.place();
      slot.innerHTML = (await loadstoneWire.ask("receipts", { chat, message: message.dataset.id })).html;
    } catch (error) {
      complain(slot, error);
    }
    slot.scrollIntoView({ block: "nearest" });
  }

  async function replay(button) {
    const slip = button.closest(".slip");
    const outcome = slip.querySelector(".outcome");
    const { signal } = (slip.replaying = new AbortController());
    slip.classList.add("busy");
    slip.querySelector("[data-action=cancel-replay]").focus();
    try {
      for await (const { html } of loadstoneWire.lines("replay", { text: button.dataset.subject }, signal)) {
        if (!slip.isConnected) cancel(slip); // another chat is on show
        loadstonePatch(outcome, html);
      }
    } catch (error) {
      if (signal.aborted) loadstonePatch(outcome, "<p class=muted>The replay was cancelled.</p>");
      else complain(outcome, error);
    }
    const hadFocus = slip.contains(document.activeElement);
    slip.classList.remove("busy");
    if (!hadFocus) return;
    button.focus({ preventScroll: true });
    outcome.scrollIntoView({ block: "nearest" });
  }

  const cancel = (slip) => slip.replaying?.abort();

  return { toggle, replay, cancel };
})();
