// The page's place in a chat. One request at a time keeps it up to date, so answers cannot cross.
window.loadstoneConversation = (() => {
  const IDLE_MS = 1000;
  const byId = (id) => document.getElementById(id);
  let visit; // to one chat: an answer that comes after the user has left it changes nothing here
  let watching;
  let idling;

  const current = () => (visit ??= { chat: firstChat() });
  const place = () => ({ chat: current().chat, last: current().last ?? null });
  const announce = () => document.dispatchEvent(new CustomEvent("loadstone:chat"));

  // A temporary chat stays out of the address, and so out of the history. Its id outlasts a reload.
  function firstChat() {
    let chat = new URLSearchParams(location.search).get("chat");
    const isReload = performance.getEntriesByType("navigation")[0]?.type === "reload";
    if (isReload) loadstoneDraft.attempt((storage) => (chat ??= storage.getItem("temporary")));
    return chat ?? "";
  }

  function arrive() {
    const { chat } = visit;
    const isTemporary = loadstoneDraft.isTemporary(chat);
    const address = new URL(location);
    chat && !isTemporary ? address.searchParams.set("chat", chat) : address.searchParams.delete("chat");
    history.replaceState(null, "", address);
    loadstoneDraft.attempt((storage) => storage.setItem("temporary", isTemporary ? chat : ""));
    byId("temporary").hidden = !isTemporary;
    loadstoneComposer.show();
    announce();
  }

  function open(chat, message) {
    const from = current().chat;
    if (chat !== from) visit = { chat, isFromNew: from === "" };
    visit.reveal = Number(message) || undefined;
    if (!byId("transcript")) return; // mounting will open it
    if (chat !== from) {
      loadstoneAhead.follow("");
      loadstoneComposer.leave();
      loadstoneTranscript.clear();
      showReplying(false);
    }
    arrive();
    return refresh();
  }

  // The visit goes on under another id: a new chat has been stored, or this one has gone.
  function become(chat) {
    loadstoneDraft.move(visit.chat, chat);
    visit.chat = chat;
    arrive();
  }

  function showReplying(isReplying) {
    byId("transcript").setAttribute("aria-busy", isReplying);
    byId("composer").classList.toggle("replying", isReplying);
  }

  function showUnread(problem) {
    const line = byId("unread");
    if (line.textContent !== problem) Object.assign(line, { textContent: problem, hidden: !problem });
  }

  function show(frame) {
    const before = { ...visit };
    loadstoneTranscript.draw(frame, visit);
    if (!frame.state) return loadstoneActions.showDisabled();
    const { state, replying, notice, last = null, window = {} } = frame;
    Object.assign(visit, { state, replying, notice, last, window, move: "", reveal: undefined, isFromNew: false });
    loadstonePatch(byId("notice"), notice);
    loadstoneActions.showDisabled();
    showReplying(replying);
    if (!replying) loadstoneComposer.settle();
    if (frame.gone && !loadstoneDraft.isTemporary(visit.chat)) become("");
    else if (before.isFromNew && loadstoneDraft.isBlank(loadstoneComposer.draft()) && !document.querySelector("#rows .user")) {
      loadstoneDraft.move("", visit.chat); // a character or a preset was chosen for what was typed
      loadstoneComposer.show();
    }
    loadstoneAhead.follow(frame.ahead);
    if (before.replying && !replying) loadstoneTranscript.announceReply();
    if (["replying", "last", "notice"].some((name) => before[name] !== visit[name])) announce();
  }

  async function watch(signal, onFrame) {
    const { chat, window = {}, move, reveal, state } = visit;
    const sight = { chat, window, move, reveal, state, stamps: loadstoneTranscript.stamps() };
    let pause = IDLE_MS;
    try {
      for await (const frame of loadstoneWire.lines("watch", sight, signal)) {
        showUnread("");
        show(frame);
        onFrame();
      }
      showUnread("");
      if (visit.replying) pause = 0;
    } catch (error) {
      const isTold = error.message === loadstoneSignIn.LAPSED || !(error instanceof loadstoneWire.Refusal); // by the frame
      if (!signal.aborted && !isTold) showUnread(error.message);
    }
    onFrame();
    if (!signal.aborted) idling = setTimeout(() => document.hidden || look(), pause);
  }

  function look() {
    watching?.abort();
    clearTimeout(idling);
    watching = new AbortController();
    return new Promise((resolve) => watch(watching.signal, resolve));
  }

  // Resolves when the page shows the chat as it is now. `wish` may change the window onto it.
  function refresh(wish = {}) {
    if (!byId("transcript")) return;
    Object.assign(current(), wish, { state: "" });
    return (visit.drawing = look());
  }

  // Tells whether it was done. `onDone` runs before the page shows the result.
  async function act(name, fields = {}, onDone = () => {}) {
    const mine = current();
    const isAnswered = ["send", "resend", "regenerate", "continue"].includes(name);
    let chat;
    await mine.drawing;
    loadstoneComposer.refuse("");
    try {
      ({ chat } = await loadstoneWire.ask("act", { name, chat: mine.chat, last: mine.last, ...fields }));
      onDone();
    } catch (error) {
      loadstoneComposer.fail(error, mine.replying);
    }
    if (mine !== visit) announce();
    else if (chat && name === "fork") await open(chat);
    else {
      if (chat && chat !== mine.chat) become(chat);
      if (chat && isAnswered) mine.replying = true; // even if it ends before the next frame
      await (chat && isAnswered ? loadstoneTranscript.toEnd() : refresh());
      announce();
    }
    return chat !== undefined;
  }

  function mount() {
    current();
    loadstoneComposer.mount();
    loadstoneTranscript.mount();
    loadstoneActions.mount();
    document.addEventListener("visibilitychange", () => document.hidden || look());
    open(visit.chat, visit.reveal);
    loadstoneComposer.focus();
  }

  return { mount, place, open, refresh, act };
})();
