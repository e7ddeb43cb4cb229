// Brings part of the page up to date in place, so that focus, scrolling, selections and typed text all stay.

/** An element with one of these fills itself. */
const SELF_FILLING = ["data-view", "data-log"];
/** A button must never turn into one that does something else. */
const IDENTIFYING = [...SELF_FILLING, "data-act"];

/** @param {Node} node @returns {string} */
function identity(node) {
  if (!(node instanceof Element)) return node.nodeName;
  return [node.nodeName, node.id, ...IDENTIFYING.map((name) => node.getAttribute(name))].join(" ");
}

/** @param {Node} old @param {Node} fresh @returns {void} */
function update(old, fresh) {
  if (!(old instanceof Element && fresh instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (SELF_FILLING.some((name) => old.hasAttribute(name)) || old.isEqualNode(fresh)) return;
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  morph(old, fresh);
}

/** Gives `old` the children of `fresh`. @param {Node} old @param {Node} fresh @returns {void} */
export function morph(old, fresh) {
  const wanted = [...fresh.childNodes];
  const names = new Set(wanted.map(identity));
  for (const child of [...old.childNodes]) if (!names.has(identity(child))) child.remove();
  let next = old.firstChild;
  for (const child of wanted) {
    if (next && identity(next) === identity(child)) {
      update(next, child);
      next = next.nextSibling;
    } else {
      old.insertBefore(child, next);
    }
  }
  while (next?.nextSibling) next.nextSibling.remove();
  next?.remove();
}
