// What this browser remembers of the page's look. Where storage is forbidden, it lasts for the visit.
window.loadstoneKept = (() => {
  try {
    return localStorage ?? {};
  } catch {
    return {};
  }
})();
