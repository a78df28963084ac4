// The page's side of modules/ui/panel.py. It keeps its place in a chat, never the history.
window.loadstone = (() => {
  const NEAR_BOTTOM_PIXELS = 24;
  let place = { chat: new URLSearchParams(location.search).get("chat") ?? "" };
  let following = true; // the transcript stays at its end until the reader scrolls up

  const composer = () => document.querySelector("#composer textarea");
  const pixelsBelow = (root) => root.scrollHeight - root.scrollTop - root.clientHeight;

  // Nodes that did not change are left alone, so a click, a focus or a selection in them survives.
  function patch(current, wanted) {
    const nodes = [...wanted.childNodes];
    nodes.forEach((node, index) => {
      const old = current.childNodes[index];
      if (!old) return current.append(node);
      if (old.isEqualNode(node)) return;
      if (old.nodeName === "DETAILS" && node.nodeName === "DETAILS") node.open = old.open;
      if (old.cloneNode().isEqualNode(node.cloneNode())) patch(old, node);
      else old.replaceWith(node);
    });
    while (current.childNodes.length > nodes.length) current.lastChild.remove();
  }

  function redraw(root, parts) {
    parts.forEach((html, index) => {
      const part = root.children[index] ?? root.appendChild(document.createElement("div"));
      if (part.drawn === html) return;
      const wanted = document.createElement("template");
      wanted.innerHTML = part.drawn = html;
      patch(part, wanted.content);
    });
    while (root.children.length > parts.length) root.lastChild.remove();
  }

  function redrawTranscript(root, { parts, go, chat, last, window, stamp, replying }) {
    if (!go && chat !== place.chat) return; // a reply still running in the chat that we left
    const below = pixelsBelow(root);
    const grewUpwards = chat === place.chat && window > place.window;
    following ||= chat !== place.chat || last !== place.last;
    redraw(root, parts);
    if (grewUpwards) root.scrollTop = root.scrollHeight - root.clientHeight - below;
    else if (following) root.scrollTop = root.scrollHeight;
    place = { chat, last, window, stamp };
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

  function onClick(event, trigger) {
    const button = event.target.closest("[data-action]");
    if (!button) return;
    const { action, subject = "", confirm: question } = button.dataset;
    if (action === "tab") {
      const tabs = [...document.querySelectorAll("#tabs [role=tab]")];
      tabs.find((tab) => tab.textContent.trim() === subject)?.click();
    } else if (action === "copy") {
      navigator.clipboard.writeText(subject);
    } else if (!question || confirm(question)) {
      trigger("click", { action, subject, place: JSON.stringify(place) });
      if (action === "open") composer()?.focus();
    }
  }

  function mountPanel(element, props, trigger, watch) {
    const root = element.querySelector(".panel");
    let drawnAt = 0;
    const draw = () => {
      const value = props.value;
      if (!value?.parts || (value.drawn_at < drawnAt && !value.go)) return;
      if ("chat" in value) redrawTranscript(root, value);
      else redraw(root, value.parts);
      drawnAt = value.drawn_at;
    };
    root.addEventListener("click", (event) => onClick(event, trigger));
    if (element.closest("#transcript")) followEnd(root);
    watch("value", draw);
    draw();
  }

  // Gradio reloads the page when the server comes back, which would lose a half-written message.
  addEventListener("pagehide", () => composer() && (sessionStorage.draft = composer().value));

  return { mountPanel, place: () => JSON.stringify(place), draft: () => sessionStorage.draft };
})();
