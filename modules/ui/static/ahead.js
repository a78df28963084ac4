// Tells the server which prompt may come next, whenever that has changed. See modules/chat/ahead.py.
window.loadstoneAhead = (() => {
  let basis = ""; // the server's stamp of all that the prompt depends on; empty if none can come
  let told;

  function tell() {
    const { chat, last } = loadstoneConversation.place();
    const { files, sending } = loadstoneComposer.draft();
    const news = JSON.stringify([basis, ...files.map(({ name, text }) => [name, text.length])]);
    if (news === told || sending) return;
    told = news;
    if (basis) loadstoneWire.ask("ahead", { chat, last, files }).catch(() => {});
  }

  function follow(stamp) {
    basis = stamp;
    tell();
  }

  return { tell, follow };
})();
