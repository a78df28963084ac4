// Browsers withhold navigator.clipboard from a page that comes from another machine over plain http.
window.loadstoneClipboard = (() => {
  async function write(text) {
    if (navigator.clipboard) return navigator.clipboard.writeText(text);
    const supply = (event) => {
      event.clipboardData.setData("text/plain", text);
      event.preventDefault();
    };
    // Safari copies only while something is selected, and nothing outside an open dialog can be.
    const focused = document.activeElement;
    const field = Object.assign(document.createElement("textarea"), { value: text, readOnly: true, className: "unseen", oncopy: supply });
    field.style.cssText = "position: fixed; top: 0";
    (document.querySelector("dialog:modal") ?? document.body).append(field);
    field.select();
    const isCopied = document.execCommand("copy");
    field.remove();
    focused?.focus({ preventScroll: true });
    if (!isCopied) throw new Error("The browser did not allow copying.");
  }

  return { write };
})();
