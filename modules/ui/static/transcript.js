// Draws the rows that the server sends, and keeps the reader's place among them.
window.loadstoneTranscript = (() => {
  const NEAR_END_PIXELS = 32;
  const LOAD_AHEAD_PIXELS = 600;
  const byId = (id) => document.getElementById(id);
  const rows = new Map(); // by position in the chat
  let root;
  let following = true; // it stays at the end until the reader scrolls up
  let scrolledTo = 0;
  let isLoading = false;

  const pixelsBelow = () => root.scrollHeight - root.scrollTop - root.clientHeight;
  const stamps = () => Object.fromEntries([...rows].map(([position, row]) => [position, row.stamp]));

  function noteScroll() {
    if (!root.clientHeight) return; // behind another tab
    if (root.scrollTop < scrolledTo && pixelsBelow() > 1) following = false;
    else if (root.scrollTop > scrolledTo && pixelsBelow() < NEAR_END_PIXELS) following = byId("later").hidden;
    scrolledTo = root.scrollTop;
  }

  function scrollTo(top) {
    root.scrollTop = top;
    scrolledTo = root.scrollTop;
    showWayBack();
  }

  function showWayBack() {
    byId("to-end").hidden = byId("later").hidden && (following || pixelsBelow() < NEAR_END_PIXELS);
  }

  function loadNearby() {
    if (!root.clientHeight) return;
    if (root.scrollTop < LOAD_AHEAD_PIXELS && !byId("earlier").hidden) load("earlier");
    else if (pixelsBelow() < LOAD_AHEAD_PIXELS && !byId("later").hidden) load("later");
  }

  async function load(move) {
    if (isLoading) return;
    isLoading = true;
    await loadstoneConversation.refresh({ move });
    isLoading = false;
  }

  function arrange(start, stop) {
    for (const [position, row] of rows) {
      if (position < start || position >= stop) rows.delete(position) && row.remove();
    }
    for (let position = stop - 1; position >= start; position--) {
      if (rows.has(position)) continue;
      const row = document.createElement("div");
      rows.set(position, byId("rows").insertBefore(row, rows.get(position + 1) ?? null));
    }
  }

  function draw(frame, { reveal }) {
    noteScroll(); // its event may not have come yet
    const anchor = !following && [...byId("rows").children].find((row) => row.offsetTop + row.offsetHeight > root.scrollTop);
    const offset = anchor && anchor.offsetTop - root.scrollTop;
    if (frame.state) {
      const [start, stop] = [frame.window?.start ?? 0, frame.window?.stop ?? frame.total];
      arrange(start, stop);
      byId("welcome").hidden = frame.total > 0;
      byId("earlier").hidden = start === 0;
      byId("later").hidden = stop === frame.total;
      following &&= byId("later").hidden;
    }
    for (const [position, [stamp, html]] of Object.entries(frame.rows)) {
      loadstonePatch(Object.assign(rows.get(Number(position)), { stamp }), html);
    }
    if (frame.state) loadstoneEdits.restore();
    const found = reveal && root.querySelector(`.message[data-id="${reveal}"]`);
    if (found) pointOut(found);
    else if (following) scrollTo(root.scrollHeight);
    else if (anchor?.isConnected && anchor.offsetTop - offset !== root.scrollTop) scrollTo(anchor.offsetTop - offset);
    showWayBack();
  }

  function pointOut(message) {
    following = false;
    scrollTo(message.offsetTop - root.clientHeight / 4);
    message.animate({ backgroundColor: ["var(--accent-soft)", "transparent"] }, { duration: 2000, easing: "ease-in" });
  }

  function clear() {
    arrange(0, 0);
    for (const id of ["welcome", "earlier", "later", "to-end"]) byId(id).hidden = true;
    following = true;
  }

  function toEnd() {
    following = true;
    scrollTo(root.scrollHeight);
    return loadstoneConversation.refresh({ window: {}, move: "" });
  }

  // What the user is working on stays put, whatever happens below it.
  function holdAt(message) {
    if (!byId("rows").lastChild.contains(message)) following = false;
  }

  function announceReply() {
    const said = byId("later").hidden ? byId("rows").lastChild?.querySelectorAll(".assistant :is(.text, .problem > span)") : [];
    const text = ["The reply has ended.", ...[...(said ?? [])].map((each) => each.innerText)].join(" ");
    byId("announcement").replaceChildren(text);
  }

  function mount() {
    root = byId("transcript");
    root.addEventListener("scroll", () => {
      noteScroll();
      showWayBack();
      loadNearby();
    });
    // It may be drawn before it has a size, and it shrinks as the composer grows.
    const sizes = new ResizeObserver(() => following && scrollTo(root.scrollHeight));
    [root, byId("rows")].forEach((each) => sizes.observe(each));
  }

  return { mount, stamps, draw, clear, load, toEnd, holdAt, announceReply };
})();
