// Extensions' styles and scripts. A script cannot be taken back, so it runs once in each page.
window.loadstoneExtras = (() => {
  const hasRun = new Set();
  const AsyncFunction = (async () => {}).constructor;

  function styleFor(text) {
    const style = Object.assign(document.createElement("style"), { textContent: text });
    style.dataset.extension = "";
    return style;
  }

  async function run(name, code, send) {
    if (hasRun.has(name + code)) return;
    hasRun.add(name + code);
    try {
      await AsyncFunction(code)();
    } catch (error) {
      send("fault", [name, String(error)]);
    }
  }

  function apply({ css, js }, send) {
    document.querySelectorAll("style[data-extension]").forEach((style) => style.remove());
    document.body.append(...css.map(styleFor)); // a sheet each, so a slip stays in it
    Object.entries(js).forEach(([name, code]) => run(name, code, send));
  }

  return { apply };
})();
