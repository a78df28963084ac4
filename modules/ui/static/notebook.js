// The page's side of modules/ui/notebook_tab.py. It makes one visit to the server at a time, and
// each takes along what has been typed, so an action never overtakes the text that it is about.
window.loadstoneNotebook = (() => {
  const [TYPING_MS, RUNNING_MS, IDLE_MS] = [250, 80, 1000];
  const NEAR_BOTTOM_PIXELS = 60;
  const NO_ANSWER = "Loadstone is not answering. Keep this page open: it saves once Loadstone is back.";
  const remembered = (key) => sessionStorage[`notebook-${key}`] ?? localStorage[`notebook-${key}`];
  const remember = (key, value) => (sessionStorage[`notebook-${key}`] = localStorage[`notebook-${key}`] = value);

  let root, editor, timer, counted;
  let state = { name: remembered("name") ?? "", version: "", names: [], presets: [], notes: [], added: "" };
  let text = ""; // of state.version
  let shown = ""; // what the editor holds unless it has been edited
  let notice = ""; // stays until the next action
  let unsaved = "";
  let acting = 0;
  let visits = Promise.resolve();

  const find = (selector) => root.querySelector(selector);
  const field = (name) => find(`[name=${name}]`);
  const isEdited = () => editor.value !== shown;

  async function post(route, body) {
    const headers = { "Content-Type": "application/json" };
    const response = await fetch(`/notebook/${route}`, { method: "POST", headers, body: JSON.stringify(body) });
    await loadstoneWire.check(response);
    return response.json();
  }

  function visitIn(delay) {
    clearTimeout(timer);
    timer = setTimeout(() => (root.offsetParent && !document.hidden) || isEdited() ? visit() : visitIn(IDLE_MS), delay);
  }

  function visit(action = "", subject = "") {
    clearTimeout(timer);
    if (action) {
      acting += 1;
      notice = "";
      draw();
    }
    visits = visits.then(async () => {
      const [sent, { name, version }] = [editor.value, state];
      const choices = { preset: field("preset").value, length: field("length").value };
      const asked = { name, version, text: isEdited() ? sent : null, action, subject, ...choices };
      const answer = await post("visit", asked).catch((error) => ({ unsaved: loadstoneWire.explain(error, NO_ANSWER) }));
      unsaved = answer.unsaved ?? "";
      if (!unsaved) accept(answer, asked, sent);
      if (action) acting -= 1;
      draw();
      visitIn(unsaved ? IDLE_MS : state.running ? RUNNING_MS : isEdited() ? TYPING_MS : IDLE_MS);
    });
    return visits;
  }

  function accept(answer, asked, sent) {
    notice = answer.notice ?? notice;
    if (asked.text !== null) text = shown = sent;
    const whole = (answer.text ?? text) + (answer.running ? answer.added : "");
    // Typing has crossed a change from elsewhere. The next visit keeps both.
    if (editor.value !== sent && whole !== sent) return;
    const isAnother = answer.name !== state.name;
    [state, text, shown] = [answer, answer.text ?? text, whole];
    if (isAnother) remember("name", state.name);
    if (whole !== sent) show(whole, isAnother || ["generate", "retry"].includes(asked.action));
    count();
  }

  function show(whole, toEnd) {
    const scroller = find(".scroller");
    const follows = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_BOTTOM_PIXELS;
    editor.value = whole;
    drawMirror();
    if (follows || toEnd) scroller.scrollTop = scroller.scrollHeight;
  }

  async function count() {
    const wanted = [state.name, state.version, state.model].join();
    if (state.running || wanted === counted) return;
    counted = wanted;
    const { tokens = "" } = await post("count", { name: state.name }).catch(() => ({}));
    if (wanted === counted) find(".tokens").textContent = tokens;
  }

  // It lies under the editor, gives it its height, and tints the last completion.
  function drawMirror() {
    const added = isEdited() ? "" : state.added;
    setText(find(".mirror span"), editor.value.slice(0, editor.value.length - added.length));
    setText(find(".mirror mark"), added);
  }

  function draw() {
    const canUndo = state.added && !state.running && !isEdited();
    editor.readOnly = Boolean(acting || state.running || !state.version);
    editor.setAttribute("aria-busy", Boolean(state.running));
    drawMirror();
    offer(field("open"), state.names, state.name);
    offer(field("preset"), state.presets, remembered("preset"));
    if (document.activeElement !== field("title") && !acting) field("title").value = state.name;
    field("title").disabled = Boolean(state.running);
    field("open").disabled = !state.names.length;
    find("[data-action=delete]").disabled = !state.name || state.running;
    find("[data-action=undo]").disabled = find("[data-action=retry]").disabled = !canUndo;
    find(".primary").dataset.action = state.running ? "stop" : "generate";
    setText(find(".primary"), state.running ? "Stop" : "Generate");
    setText(find(".saving"), isEdited() ? (unsaved ? "Not saved" : "Saving…") : state.name && !state.running ? "Saved" : "");
    setText(find(".summary"), state.summary || (state.model === "" ? "No model is loaded." : ""));
    for (const [selector, said] of [[".problem", unsaved || state.problem], [".note", notice || state.notes.join(" ")]]) {
      setText(find(selector), said ?? "");
      find(selector).hidden = !said;
    }
  }

  function setText(element, wanted) {
    if (element.textContent !== wanted) element.textContent = wanted;
  }

  function offer(select, names, chosen) {
    const values = [...select.options].map((option) => option.value);
    if (values.join("\n") !== names.join("\n")) select.replaceChildren(...names.map((name) => new Option(name, name)));
    if (names.includes(chosen) && select.value !== chosen && !acting) select.value = chosen;
  }

  async function onClick(event) {
    const action = event.target.closest("[data-action]")?.dataset.action;
    if (!action || (action === "delete" && !confirm(`Delete the notebook “${state.name}”? This cannot be undone.`))) return;
    await visit(action);
    if (action === "new") editor.focus();
    else if (document.activeElement.matches("body, :disabled")) find(".primary").focus();
  }

  function onChange({ target }) {
    if (target.name === "open") visit("open", target.value);
    else if (target.name === "title") target.value.trim() ? visit("rename", target.value) : draw();
    else if (target !== editor) remember(target.name, target.value);
  }

  function onKey(event) {
    if (event.isComposing || !root.offsetParent || document.querySelector("dialog[open], :popover-open")) return;
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) state.running || acting || visit("generate");
    else if (event.key === "Escape" && state.running) visit("stop");
    else if (event.key === "Enter" && event.target.name === "title") editor.focus();
    else return;
    event.preventDefault();
  }

  function mount(element) {
    root = element.querySelector(".notebook");
    editor = field("text");
    field("length").value = remembered("length") || field("length").value;
    root.addEventListener("click", onClick);
    root.addEventListener("change", onChange);
    document.addEventListener("keydown", onKey); // wherever the focus is, while its tab is on show
    editor.addEventListener("input", () => {
      if (find(".saving").textContent !== "Saving…") visitIn(TYPING_MS);
      draw();
    });
    new IntersectionObserver(() => visitIn(0)).observe(root);
    addEventListener("beforeunload", (event) => {
      if (!isEdited()) return;
      visit();
      event.preventDefault();
    });
  }

  return { mount };
})();
