// Makes an element match a freshly rendered one, changing only what differs.
// So focus, typed text, selections and open folds survive. Children are paired by id, or else in order.

const addedByScript = (node) => node.dataset?.added !== undefined;
const isRetained = (node) => node.dataset?.retained !== undefined;
const alike = (old, fresh) => old.nodeName === fresh.nodeName && (old.id || "") === (fresh.id || "");
const SCRIPT_OWNED = new Set(["open", "aria-invalid", "aria-errormessage", "aria-busy"]);

// An element for which `shouldRetain` is true stays, marked data-retained, although `fresh` no longer has it.
export function morph(old, fresh, shouldRetain) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.hasAttribute("data-loaded") && fresh.hasAttribute("data-loaded")) return;
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && !SCRIPT_OWNED.has(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  morphChildren(old, fresh, shouldRetain);
}

export function morphChildren(old, fresh, shouldRetain) {
  const unused = [...old.childNodes].filter((node) => !addedByScript(node));
  const pairs = [...fresh.childNodes].map((node) => {
    const at = unused.findIndex((candidate) => alike(candidate, node));
    return [at < 0 ? null : unused.splice(at, 1)[0], node];
  });
  for (const node of unused) {
    if (node.tagName && shouldRetain?.(node)) node.dataset.retained = "";
    else node.remove();
  }
  // Moving an element takes its focus away, so text nodes are moved around the elements.
  let next = old.firstChild;
  for (const [kept, node] of pairs) {
    while (next && next !== kept && (addedByScript(next) || isRetained(next) || (kept?.tagName && !next.tagName))) next = next.nextSibling;
    if (kept) morph(kept, node, shouldRetain);
    if (kept && kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? node, next);
  }
}

export const parse = (html) => new DOMParser().parseFromString(html, "text/html");
