// The page's side of modules/ui/frame/routes.py: keeps what is on show up to date, and sends actions.
window.loadstoneRegions = (() => {
  const IDLE_MS = 1000;
  const BUSY_MS = 300; // while a progress bar is on show
  const view = { query: "", pages: 1 };
  let stamps = {};
  let timer;
  let isAsking = false;
  let isBehind = false;
  let actions = Promise.resolve();

  const openChat = () => JSON.parse(loadstone.place()).chat ?? "";
  const isShown = (element) => element.checkVisibility({ visibilityProperty: true });
  const regions = () => [...document.querySelectorAll("[data-region], .follows")];
  const isHeld = (region) => region.querySelector("[data-holds]"); // by something half done in it

  // The answer is JSON or a file. A refusal is thrown.
  async function post(route, body = {}, options = {}) {
    const asJson = { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } };
    const request = { method: "POST", ...(body instanceof FormData ? { body } : asJson), ...options };
    const response = await fetch(`/frame/${route}`, request).catch(() => null);
    document.getElementById("offline").hidden = Boolean(response);
    if (!response) throw new Error("Loadstone is not answering.");
    await loadstoneWire.check(response);
    const name = response.headers.get("X-File-Name");
    if (name) return { name: decodeURIComponent(name), blob: await response.blob() };
    const answer = await response.json();
    if (answer.problem) throw new Error(answer.problem);
    return answer;
  }

  async function download(route, body) {
    const { name, blob } = await post(route, body);
    loadstoneFiles.saveBlob(name, blob);
  }

  // Actions reach the server in the order in which they were asked for.
  function inTurn(run) {
    const result = actions.then(run);
    actions = result.catch(() => {}).then(() => void refresh());
    return result;
  }

  const act = (action, fields = {}) => inTurn(() => post("act", { action, ...fields }));

  async function ask() {
    const [chat, known] = [openChat(), stamps];
    const shown = regions().filter((each) => isShown(each) && !isHeld(each));
    const wanted = Object.fromEntries(shown.map(({ id }) => [id, known[id] ?? null]));
    const news = await post("news", { view: { ...view, chat }, stamps: wanted });
    if (known !== stamps || chat !== openChat()) return; // out of date, and already asked for again
    for (const region of shown) {
      if (!news[region.id] || isHeld(region)) continue;
      known[region.id] = news[region.id].stamp;
      loadstone.redraw(region.matches(".follows") ? region.querySelector(".panel") : region, news[region.id].parts);
      region.dispatchEvent(new Event("loadstone:drawn"));
    }
  }

  async function refresh() {
    if (isAsking) return void (isBehind = true);
    clearTimeout(timer);
    [isAsking, isBehind] = [true, false];
    await ask().catch(() => (stamps = {})); // a restarted server counts afresh
    isAsking = false;
    if (isBehind) return refresh();
    const isBusy = regions().some((each) => each.querySelector("progress") && isShown(each));
    if (!document.hidden) timer = setTimeout(refresh, isBusy ? BUSY_MS : IDLE_MS);
  }

  // For when files may have changed, which no stamp follows.
  function redraw() {
    stamps = {};
    return refresh();
  }

  return { view, openChat, post, download, inTurn, act, refresh, redraw };
})();
