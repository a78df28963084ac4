// Makes an element show some HTML. Nodes that did not change are left alone, so a click, a focus
// or a selection in them survives. So is everything inside an element marked `data-own`.
window.loadstonePatch = (() => {
  const identity = (node) => [node.nodeName, node.name, node.dataset?.key].join();

  function patchText(old, text) {
    if (text.startsWith(old.data)) old.appendData(text.slice(old.length)); // keeps a selection
    else old.data = text;
  }

  function patch(current, wanted) {
    const nodes = [...wanted.childNodes];
    nodes.forEach((node, index) => {
      const old = current.childNodes[index];
      if (!old) return current.append(node);
      if (old.isEqualNode(node)) return;
      if (identity(old) !== identity(node)) return old.replaceWith(node);
      if (!old.attributes) return patchText(old, node.data);
      if (old.nodeName === "DETAILS") node.open = old.open;
      for (const { name } of [...old.attributes]) node.hasAttribute(name) || old.removeAttribute(name);
      for (const { name, value } of node.attributes) old.getAttribute(name) === value || old.setAttribute(name, value);
      if (!old.hasAttribute("data-own")) patch(old, node);
    });
    while (current.childNodes.length > nodes.length) current.lastChild.remove();
  }

  return (element, html) => {
    if (element.drawn === html) return;
    const wanted = document.createElement("template");
    wanted.innerHTML = element.drawn = html;
    patch(element, wanted.content);
  };
})();
