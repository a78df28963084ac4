// When the sign-in has lapsed, asks for the key in place, so that nothing half written is lost.
window.loadstoneSignIn = (() => {
  const LAPSED = "You are signed out. Give the key at the top of the page.";
  const PROBLEMS = { 401: "That is not this server’s key.", 429: "Too many wrong keys. Try again in a minute." };
  const form = () => document.getElementById("signed-out");

  function hasLapsed(response) {
    form().hidden = response.status !== 401;
    document.querySelector("[data-do=sign-out]").hidden = !response.headers.has("X-Can-Sign-Out");
    return response.status === 401;
  }

  async function submit(event) {
    event.preventDefault();
    const body = new URLSearchParams(new FormData(form()));
    const response = await fetch("/sign-in", { method: "POST", body, redirect: "manual" }).catch(() => null);
    if (!response) return;
    if (response.status in PROBLEMS) return loadstoneToast.show(PROBLEMS[response.status], { isProblem: true });
    form().hidden = true;
    form().reset();
    loadstoneRegions.redraw();
    loadstone.refresh();
    drawTab();
  }

  // A tab is drawn as it is opened, so one that was opened meanwhile is opened again.
  function drawTab() {
    const tab = loadstone.tab();
    if (!document.querySelector(`#${CSS.escape(tab.toLowerCase())}-tab .panel:empty`)) return;
    loadstone.openTab("Chat");
    requestAnimationFrame(() => loadstone.openTab(tab));
  }

  // No chat may stay on show: not in another tab, and not behind the Back button.
  const leave = () => location.replace("/");
  const tabs = Object.assign(new BroadcastChannel("sign-out"), { onmessage: leave });

  async function signOut() {
    await fetch("/sign-out", { method: "POST", redirect: "manual" });
    tabs.postMessage("");
    leave();
  }

  const mount = () => form().addEventListener("submit", submit);

  return { LAPSED, hasLapsed, signOut, mount };
})();
