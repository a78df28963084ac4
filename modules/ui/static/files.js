// Files to and from a panel, as base64 inside its events.
window.loadstoneFiles = (() => {
  const LIMIT_BYTES = 64 * 2 ** 20;
  const TOTAL_BYTES = 180 * 2 ** 20; // which as base64 still fits in an event: see intake.py

  const encode = (file) =>
    new Promise((resolve) => {
      if (file.size > LIMIT_BYTES) return resolve(null);
      const reader = new FileReader();
      reader.onloadend = () => resolve(reader.error ? null : (reader.result.split(",")[1] ?? ""));
      reader.readAsDataURL(file);
    });

  async function read(input) {
    const named = async (file) => ({ name: file.name, data: await encode(file) });
    const files = [...input.files];
    input.value = ""; // or the same file could not be chosen again
    if (files.length > 1 && files.reduce((sum, { size }) => sum + size, 0) > TOTAL_BYTES) {
      throw new Error("Those files are too large to import here at once. Use “Import and back up” in the app menu.");
    }
    return Promise.all(files.map(named));
  }

  function saveBlob(name, blob) {
    const href = URL.createObjectURL(blob);
    Object.assign(document.createElement("a"), { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }

  function save({ name, data }) {
    saveBlob(name, new Blob([Uint8Array.from(atob(data), (character) => character.charCodeAt(0))]));
  }

  return { read, save, saveBlob };
})();
