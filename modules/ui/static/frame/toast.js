// A short message at the foot of the window, with a button if it has a `label`.
window.loadstoneToast = (() => {
  const SHOWN_MS = 4000;
  const READ_SLOWLY_MS = 12_000;
  const MOST = 3;
  const made = (tag, fields) => Object.assign(document.createElement(tag), fields);

  function show(text, { label, run, isProblem = false } = {}) {
    const toasts = document.getElementById("toasts");
    const toast = made("div", { className: isProblem ? "toast bad" : "toast" });
    const button = (fields, then) => made("button", { ...fields, onclick: () => (toast.remove(), then?.()) });
    toast.append(made("span", { textContent: text }));
    if (label) toast.append(button({ textContent: label }, run));
    toast.append(button({ textContent: "×", ariaLabel: "Dismiss this message", className: "dismiss" }));
    toasts.append(toast);
    if (toasts.children.length > MOST) toasts.firstChild.remove();
    const expire = () => (toast.matches(":hover, :focus-within") ? setTimeout(expire, SHOWN_MS) : toast.remove());
    setTimeout(expire, label || isProblem ? READ_SLOWLY_MS : SHOWN_MS);
  }

  return { show };
})();
