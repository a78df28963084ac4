// Light, dark, or as the system is. It runs before the first paint.
window.loadstoneTheme = (() => {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const root = document.documentElement;
  const titleBar = Object.assign(document.createElement("meta"), { name: "theme-color" });
  const linked = new URLSearchParams(location.search).get("__theme"); // Gradio's own way
  const chosen = () => loadstoneKept.theme ?? linked ?? "system";

  function apply() {
    const isDark = chosen() === "system" ? system.matches : chosen() === "dark";
    for (const element of [root, document.body]) element?.classList.toggle("dark", isDark);
    titleBar.content = getComputedStyle(root).getPropertyValue("--surface-rail");
  }

  function choose(name) {
    loadstoneKept.theme = name;
    apply();
  }

  document.head.append(titleBar);
  system.addEventListener("change", apply);
  addEventListener("storage", apply);
  addEventListener("DOMContentLoaded", () => {
    // Gradio marks the body by the system's theme.
    new MutationObserver(apply).observe(document.body, { attributeFilter: ["class"] });
    apply();
  });
  apply();

  return { chosen, choose };
})();
