// Updates elements in place, so that a refresh keeps the selection, the focus, the scroll position
// and a click that has begun.

/**
 * Makes the children of `parent` look like `wanted`, keeping each node that is still of use.
 * @param {Element} parent
 * @param {Node[]} wanted
 */
export function patchChildren(parent, wanted) {
  /** @type {Map<string, ChildNode[]>} */
  const spare = new Map();
  for (const child of parent.childNodes) {
    spare.set(identity(child), [...(spare.get(identity(child)) ?? []), child]);
  }
  const children = wanted.map((model) => {
    const kept = spare.get(identity(model))?.shift();
    if (kept) patch(kept, model);
    return kept ?? model;
  });
  // Removal comes first, because a node that is moved loses the focus.
  for (const unused of [...spare.values()].flat()) unused.remove();
  let next = parent.firstChild;
  for (const child of children) {
    if (child === next) next = next.nextSibling;
    else parent.insertBefore(child, next);
  }
}

/**
 * A row has a key, so that it stays the same row when others are added above it.
 * @param {Node} node
 */
function identity(node) {
  return `${node.nodeName} ${node instanceof HTMLElement ? (node.dataset.key ?? "") : ""}`;
}

/** @param {Node} node */
const isElement = (node) => node instanceof HTMLElement || node instanceof SVGElement;

/**
 * @param {Node} node
 * @param {Node} model
 */
function patch(node, model) {
  if (node instanceof Text && model instanceof Text) {
    // Setting the whole text would drop a selection in a log that has only grown.
    if (model.data.startsWith(node.data)) node.appendData(model.data.slice(node.length));
    else node.data = model.data;
  } else if (isElement(node) && isElement(model)) {
    for (const name of node.getAttributeNames()) {
      if (!model.hasAttribute(name)) node.removeAttribute(name);
    }
    for (const { name, value } of model.attributes) {
      if (node.getAttribute(name) === value) continue;
      // The content security policy allows styles only through the object model.
      if (name === "style") node.style.cssText = value;
      else node.setAttribute(name, value);
    }
    node.onclick = model.onclick;
    patchChildren(node, [...model.childNodes]);
  }
}
