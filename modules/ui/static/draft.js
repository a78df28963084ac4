// What is written for each chat and not yet sent: text, files and edits. Each tab has its own, and
// they outlast a reload. A temporary chat's is only ever in memory.
window.loadstoneDraft = (() => {
  const drafts = new Map();
  const isTemporary = (chat) => chat.startsWith("temporary-");
  const blank = () => ({ text: "", files: [], edits: {}, sending: null });
  const isBlank = ({ text, files, edits, sending }) => !(text || files.length || sending || Object.keys(edits).length);
  const key = (chat) => `draft:${chat}`;

  // A browser may refuse storage, or run out of it.
  function attempt(use) {
    try {
      return use(sessionStorage) ?? true;
    } catch {
      return false;
    }
  }

  function of(chat) {
    if (!drafts.has(chat)) {
      const draft = blank();
      attempt((storage) => Object.assign(draft, JSON.parse(storage.getItem(key(chat)))));
      takeBack(draft);
      drafts.set(chat, draft);
    }
    return drafts.get(chat);
  }

  // A message that was on its way goes back in front of whatever has been typed since.
  function takeBack(draft) {
    if (!draft.sending) return;
    prepend(draft, draft.sending);
    draft.sending = null;
  }

  function prepend(draft, { text, files }) {
    draft.text = [text, draft.text].filter(Boolean).join("\n");
    draft.files.unshift(...files);
  }

  // The draft follows its writer, and takes in any that the other chat has.
  function move(from, to) {
    if (from === to) return;
    prepend(of(from), of(to));
    drafts.set(to, of(from)).set(from, blank());
    save();
  }

  // Tells whether all of them were kept whole.
  function save() {
    const kept = [...drafts].map(([chat, draft]) => {
      if (isBlank(draft)) return attempt((storage) => storage.removeItem(key(chat))) || true;
      if (isTemporary(chat)) return false;
      const store = (value) => attempt((storage) => storage.setItem(key(chat), JSON.stringify(value)));
      return store(draft) || (store({ ...draft, files: [] }) && false);
    });
    return kept.every(Boolean);
  }

  addEventListener("beforeunload", (event) => save() || event.preventDefault());
  addEventListener("pagehide", save);
  document.addEventListener("visibilitychange", save); // a hidden tab may be discarded unasked

  return { of, move, takeBack, isBlank, isTemporary, attempt };
})();
