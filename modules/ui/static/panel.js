// The page's side of modules/ui/panel.py. It keeps its place in a chat, never the history.
window.loadstone = (() => {
  const NEAR_BOTTOM_PIXELS = 24;
  const TYPING_PAUSE_MS = 60;
  let typing;
  let sendFromChats;
  let place = { chat: new URLSearchParams(location.search).get("chat") ?? "" };
  let following = true; // the transcript stays at its end until the reader scrolls up

  // Requests are numbered, since the server may answer a later one first.
  let requests = 0;
  const here = () => JSON.stringify({ ...place, request: ++requests });

  const pixelsBelow = (root) => root.scrollHeight - root.scrollTop - root.clientHeight;

  // Nodes that did not change are left alone, so a click, a focus or a selection in them survives.
  function patch(current, wanted) {
    const nodes = [...wanted.childNodes];
    nodes.forEach((node, index) => {
      const old = current.childNodes[index];
      if (!old) return current.append(node);
      if (old.isEqualNode(node)) return;
      if (old.nodeName === "DETAILS" && node.nodeName === "DETAILS") node.open = old.open;
      const identity = (each) => [each.nodeName, each.name, each.dataset?.key].join();
      if (!old.attributes || identity(old) !== identity(node)) return old.replaceWith(node);
      for (const { name } of [...old.attributes]) node.hasAttribute(name) || old.removeAttribute(name);
      for (const { name, value } of node.attributes) old.setAttribute(name, value);
      patch(old, node);
    });
    while (current.childNodes.length > nodes.length) current.lastChild.remove();
  }

  function redraw(root, parts, partial) {
    parts.forEach((html, index) => {
      const part = root.children[index] ?? root.appendChild(document.createElement("div"));
      if (part.drawn === html) return;
      const wanted = document.createElement("template");
      wanted.innerHTML = part.drawn = html;
      patch(part, wanted.content);
    });
    while (!partial && root.children.length > parts.length) root.lastChild.remove();
  }

  function redrawTranscript(root, { parts, go, chat, last, window, stamp, replying }) {
    const below = pixelsBelow(root);
    const grewUpwards = chat === place.chat && window > place.window;
    following ||= chat !== place.chat || last !== place.last;
    redraw(root, parts);
    if (grewUpwards) root.scrollTop = root.scrollHeight - root.clientHeight - below;
    else if (following) root.scrollTop = root.scrollHeight;
    const isNews = go || String(replying) !== root.getAttribute("aria-busy");
    place = { chat, last, window, stamp };
    if (isNews) document.dispatchEvent(new CustomEvent("loadstone:chat"));
    root.setAttribute("aria-busy", replying);
    if (go) {
      const address = new URL(location);
      chat ? address.searchParams.set("chat", chat) : address.searchParams.delete("chat");
      history.replaceState(null, "", address);
    }
  }

  function followEnd(root) {
    let top = 0;
    root.addEventListener("scroll", () => {
      const atEnd = pixelsBelow(root) < NEAR_BOTTOM_PIXELS;
      if (atEnd || root.scrollTop < top) following = atEnd;
      top = root.scrollTop;
    });
    // It may be drawn before it has a size: at the start, or behind another tab.
    new ResizeObserver(() => following && (root.scrollTop = root.scrollHeight)).observe(root);
  }

  function onInput(event, send) {
    const { target } = event;
    if (target.dataset.upload) {
      const { upload, subject = "" } = target.dataset;
      return loadstoneFiles.read(target).then((files) => send(upload, subject, target.form, files));
    }
    if (!target.form) return;
    if (target.dataset.sets) target.form.elements[target.dataset.sets].value = target.value;
    const slider = target.form.querySelector(`[data-sets="${target.name}"]`);
    if (slider) slider.value = target.value;
    const live = target.closest("[data-live]");
    if (!live) return;
    clearTimeout(typing);
    const report = () => send(live.dataset.live || "edit", "", target.form);
    if (target.matches("select, [type=checkbox]")) report();
    else typing = setTimeout(report, TYPING_PAUSE_MS);
  }

  function openTab(name) {
    const tabs = [...document.querySelectorAll("#tabs [role=tab]")];
    tabs.find((tab) => tab.textContent.trim() === name)?.click();
  }

  function onClick(event, send) {
    const button = event.target.closest("[data-action]");
    if (!button) return;
    const { action, subject = "", confirm: question } = button.dataset;
    if (action === "tab") {
      openTab(subject);
    } else if (action === "copy") {
      navigator.clipboard.writeText(subject);
    } else if (action === "chat-with") {
      openTab("Chat");
      sendFromChats("start", subject);
    } else if (!question || confirm(question)) {
      clearTimeout(typing);
      send(action, subject, button.closest("form"));
      if (action === "install") openTab("Loaders"); // which shows the progress
      if (action === "open") {
        place = { chat: subject }; // now, or a quick message would land in the chat that we left
        document.querySelector("#composer textarea")?.focus();
      }
    }
  }

  function mountPanel(element, props, trigger, watch) {
    const root = element.querySelector(".panel");
    let drawnAt = 0;
    let drawnFor = 0;
    let settledFor = 0;
    const draw = () => {
      const value = props.value;
      if (!value?.parts) return;
      if (value.draft && value.request > settledFor) {
        settledFor = value.request;
        loadstoneDraft.settle(value.draft === "sent");
      }
      if (value.request ? value.request < drawnFor : value.drawn_at < drawnAt) return;
      // A reply may still be running in the chat that we left.
      if ("chat" in value && !value.go && value.chat !== place.chat) return;
      drawnFor = value.request ?? drawnFor;
      if ("chat" in value) redrawTranscript(root, value);
      else redraw(root, value.parts, value.partial);
      if (value.drawn_at !== drawnAt) {
        if (value.fresh) root.querySelectorAll("form").forEach((form) => form.reset());
        if (value.extras) loadstoneExtras.apply(value.extras, send);
        if ("open" in value) open(value.open);
        if (value.download) loadstoneFiles.save(value.download);
        if (value.reveal) root.querySelector(".card")?.scrollIntoView({ block: "nearest" });
      }
      drawnAt = value.drawn_at;
    };
    const send = (action, subject, source, files = []) => {
      const fields = new FormData(source ?? root.querySelector("form") ?? undefined);
      const form = Object.fromEntries(fields);
      trigger("click", { action, subject, form, files, place: here(), request: requests });
    };
    if (element.closest("#transcript")) sendFromChats = send;
    root.addEventListener("click", (event) => onClick(event, send));
    root.addEventListener("input", (event) => onInput(event, send));
    root.addEventListener("submit", (event) => {
      event.preventDefault();
      event.target.querySelector("button")?.click();
    });
    if (element.closest("#transcript")) followEnd(root);
    watch("value", draw);
    draw();
  }

  const tab = () => document.querySelector("#tabs [role=tab][aria-selected=true]")?.textContent.trim();

  function open(chat) {
    place = { chat };
    sendFromChats("open", chat);
  }

  return { mountPanel, tab, open, place: here };
})();
