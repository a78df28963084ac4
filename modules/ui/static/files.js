// Files to and from a panel, as base64 inside its events.
window.loadstoneFiles = (() => {
  const LIMIT_BYTES = 64 * 2 ** 20;

  const encode = (file) =>
    new Promise((resolve) => {
      if (file.size > LIMIT_BYTES) return resolve(null);
      const reader = new FileReader();
      reader.onloadend = () => resolve(reader.error ? null : (reader.result.split(",")[1] ?? ""));
      reader.readAsDataURL(file);
    });

  async function read(input) {
    const named = async (file) => ({ name: file.name, data: await encode(file) });
    const files = await Promise.all([...input.files].map(named));
    input.value = ""; // or the same file could not be chosen again
    return files;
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
