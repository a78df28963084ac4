// The message being written. It is sent once, and is never lost on its way.
window.loadstoneComposer = (() => {
  const find = (selector) => document.querySelector(`#composer ${selector}`);
  const box = () => find("textarea");
  const chat = () => loadstoneConversation.place().chat;
  const draft = () => loadstoneDraft.of(chat());
  let impersonating;
  let isRefusalPassing = false;

  function fit(area) {
    if (CSS.supports("field-sizing", "content")) return;
    area.style.height = "auto";
    area.style.height = `${area.scrollHeight}px`;
  }

  function show() {
    if (box().value !== draft().text) box().value = draft().text;
    fit(box());
    loadstoneAttachments.draw(draft());
    loadstoneAhead.tell();
  }

  // On a touch screen it would raise the keyboard over the chat.
  const focus = () => matchMedia("(pointer: coarse)").matches || box().focus({ preventScroll: true });

  // One that `passes` holds only until Loadstone is there again, with no reply under way.
  function refuse(text, passes = false) {
    const refusal = document.getElementById("refusal");
    refusal.hidden = !text;
    refusal.firstChild.textContent = text;
    isRefusalPassing = passes;
  }

  const fail = (error, passes) => refuse(loadstoneWire.explain(error), passes || !(error instanceof loadstoneWire.Refusal));
  const settle = () => isRefusalPassing && refuse("");

  // The box is emptied at once, so that a second Enter sends nothing and further typing is kept.
  async function send() {
    const mine = draft();
    if (mine.sending || !(mine.text.trim() || mine.files.length)) return;
    if (loadstoneAttachments.isReading(mine)) return refuse("Wait a moment: a file is still being read.");
    impersonating?.abort();
    Object.assign(mine, { sending: { text: mine.text, files: mine.files }, text: "", files: [] });
    show();
    focus();
    if (await loadstoneConversation.act("send", mine.sending, () => (mine.sending = null))) return;
    loadstoneDraft.takeBack(mine);
    show();
  }

  async function impersonate() {
    if (impersonating) return;
    const mine = draft();
    const { signal } = (impersonating = new AbortController());
    const composer = document.getElementById("composer");
    composer.classList.add("impersonating");
    refuse("");
    focus();
    try {
      for await (const { text } of loadstoneWire.lines("impersonate", { chat: chat(), text: mine.text }, signal)) {
        mine.text += mine.text ? text : text.trimStart();
        show();
        box().scrollTop = box().scrollHeight;
      }
    } catch (error) {
      if (!signal.aborted) fail(error);
    }
    composer.classList.remove("impersonating");
    impersonating = undefined;
  }

  function stop() {
    focus();
    return impersonating ? impersonating.abort() : loadstoneConversation.act("stop");
  }

  function leave() {
    impersonating?.abort();
    refuse("");
  }

  function onKey(event) {
    // Safari ends a composition before the Enter that ended it, which it gives this code.
    if (event.isComposing || event.keyCode === 229 || event.shiftKey || event.altKey) return;
    if (event.key === "Enter") {
      event.preventDefault();
      send();
    } else if (event.key === "ArrowUp" && !box().value && !event.ctrlKey && !event.metaKey) {
      event.preventDefault();
      [...document.querySelectorAll("#rows .user [data-action=edit]")].at(-1)?.click();
    }
  }

  function mount() {
    box().addEventListener("keydown", onKey);
    box().addEventListener("input", () => {
      impersonating?.abort(); // the user has taken over
      draft().text = box().value;
      fit(box());
    });
    loadstoneAttachments.mount();
  }

  return { mount, draft, show, fit, focus, refuse, fail, settle, send, impersonate, stop, leave };
})();
