// Calls modules/ui/conversation/routes.py.
window.loadstoneWire = (() => {
  const SILENCE = "Loadstone is not answering. What you have written is kept here.";
  class Refusal extends Error {}

  async function check(response) {
    if (loadstoneSignIn.hasLapsed(response)) throw new Refusal(loadstoneSignIn.LAPSED);
    if (response.ok) return;
    const answer = await response.json().catch(() => null);
    throw new Refusal(answer?.error?.message ?? `Loadstone failed (${response.status}). Its terminal says why.`);
  }

  async function* lines(route, body, signal) {
    const isFile = body instanceof Blob;
    const headers = { "Content-Type": isFile ? "application/octet-stream" : "application/json" };
    const request = { method: "POST", headers, signal, body: isFile ? body : JSON.stringify(body) };
    const response = await fetch(`conversation/${route}`, request);
    await check(response);
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let unended = "";
    for (let piece; !(piece = await reader.read()).done; ) {
      const ended = piece.value.split("\n");
      ended[0] = unended + ended[0];
      unended = ended.pop();
      for (const line of ended) {
        signal?.throwIfAborted();
        const value = JSON.parse(line);
        if (value.problem) throw new Refusal(value.problem);
        yield value;
      }
    }
  }

  async function ask(route, body) {
    let answer;
    for await (answer of lines(route, body));
    return answer;
  }

  const explain = (error, silence = SILENCE) => (error instanceof Refusal ? error.message : silence);

  return { check, lines, ask, explain, Refusal };
})();
