// When the sign-in has lapsed, asks for the key in place, so that nothing half written is lost.
window.loadstoneSignIn = (() => {
  const LAPSED = "You are signed out. Give the key at the top of the page.";
  const form = () => document.getElementById("signed-out");

  function hasLapsed(response) {
    form().hidden = response.status !== 401;
    return response.status === 401;
  }

  async function submit(event) {
    event.preventDefault();
    const body = new URLSearchParams(new FormData(form()));
    const response = await fetch("/sign-in", { method: "POST", body, redirect: "manual" }).catch(() => null);
    if (!response) return;
    if (hasLapsed(response)) return loadstoneToast.show("That is not this server’s key.", { isProblem: true });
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

  const mount = () => form().addEventListener("submit", submit);

  return { LAPSED, hasLapsed, mount };
})();
