// Building elements. A string only ever becomes a text node or an attribute's value, never markup.

const present = (child) => child !== null && child !== undefined && child !== false && child !== "";

/** `h("a.button", {href, onclick, style: {left: "1px"}}, ...children)`. The attributes are optional. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  if (rest[0] && Object.getPrototypeOf(rest[0]) === Object.prototype) set(element, rest.shift());
  return fill(element, rest);
}

export function set(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style")
      Object.assign(element.style, value); // the CSP forbids the attribute
    else if (value === null || value === undefined || value === false) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? "" : value);
  }
  return element;
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(present));
  return element;
}

/**
 * Like `fill`, but changes only what differs, so that a live redraw keeps focus, selection and a click in
 * progress. A kept element keeps its old listeners: give it a `data-key` that names what they act on.
 */
export function patch(element, ...children) {
  morph(element, fill(document.createElement("div"), children));
  return element;
}

const keyOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

function morph(element, wanted) {
  const spare = Map.groupBy(element.childNodes, keyOf);
  const nodes = [...wanted.childNodes].map((fresh) => {
    const old = spare.get(keyOf(fresh))?.shift();
    if (!old) return fresh;
    if (!old.isEqualNode(fresh)) copy(fresh, old);
    return old;
  });
  for (const unused of [...spare.values()].flat()) unused.remove();
  nodes.forEach((node, index) => {
    if (element.childNodes[index] !== node) element.insertBefore(node, element.childNodes[index] ?? null);
  });
}

function copy(fresh, old) {
  if (old instanceof Text) {
    old.data = fresh.data;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "style") old.style.cssText = fresh.style.cssText;
    else if (name !== "open") set(old, { [name]: fresh.getAttribute(name) }); // `open` is the reader's choice
  }
  morph(old, fresh);
}

export const percent = (part, whole) => `${whole > 0 ? ((100 * part) / whole).toFixed(2) : 0}%`;
