// Describes elements, and brings the document into line with a description. Nodes that are still wanted are
// kept, so focus, selection and typed text outlive a refresh. Data only ever becomes text, never markup.

/** @typedef {Described | string | number | boolean | null | undefined | Children} Child */
/** @typedef {Child[]} Children */
/** @typedef {Record<string, any>} Attributes */

const SVG = "http://www.w3.org/2000/svg";
const SVG_TAGS = new Set(["svg", "path", "line", "rect", "title"]);
/** What the user can change, and so is set only when the description changes. */
const LIVE = new Set(["value", "defaultValue", "checked"]);

class Described {
  /** @param {string} tag @param {Attributes} attributes @param {Children} children */
  constructor(tag, attributes, children) {
    this.tag = tag;
    this.attributes = attributes;
    this.children = children;
  }
}

/** @type {WeakMap<Node, Attributes>} */
const lastAttributes = new WeakMap();
/** @type {WeakMap<Node, Map<string, ChildNode>>} */
const lastChildren = new WeakMap();

/**
 * @param {string} selector A tag with any classes, as in `p.muted.small`.
 * @param {Attributes} attributes `key` follows an item as its list is reordered; `on…` are handlers.
 * @param {Children} children Booleans, null and empty text are left out.
 */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const all = [...classes, attributes.class].filter(Boolean).join(" ");
  return new Described(tag, { ...attributes, class: all || null }, children);
}

/**
 * An item with no key is known by its place in the nested lists, which its neighbours' comings and goings
 * do not change.
 * @param {Child} child @param {string} place @param {Map<string, Described | string>} found
 */
function flatten(child, place, found) {
  if (Array.isArray(child)) {
    child.forEach((item, index) => flatten(item, `${place}.${index}`, found));
  } else if (child instanceof Described) {
    const keyed = `${child.tag}#${child.attributes.key}`;
    found.set(child.attributes.key == null || found.has(keyed) ? child.tag + place : keyed, child);
  } else if (child != null && child !== "" && typeof child !== "boolean") {
    found.set(place, typeof child === "object" ? JSON.stringify(child) : String(child));
  }
  return found;
}

/** @param {any} element @param {Described} described */
function update(element, { attributes, children }) {
  const before = lastAttributes.get(element) ?? {};
  // First, since a select can only take a value that one of its options has.
  patch(element, children);
  for (const name of Object.keys({ ...before, ...attributes })) {
    const value = attributes[name];
    if (name === "key" || value === before[name]) continue;
    if (name.startsWith("on")) {
      element[name] = value;
    } else if (LIVE.has(name) && element.tagName !== "OPTION") {
      if (element[name] !== value) element[name] = value ?? "";
    } else if (value == null || value === false) {
      element.removeAttribute(name);
    } else {
      element.setAttribute(name, value === true ? "" : value);
    }
  }
  lastAttributes.set(element, attributes);
}

/** @param {Described | string} item */
function create(item) {
  if (typeof item === "string") return document.createTextNode(item);
  return SVG_TAGS.has(item.tag) ? document.createElementNS(SVG, item.tag) : document.createElement(item.tag);
}

/** @param {Element} parent @param {Child} children */
function patch(parent, children) {
  const wanted = flatten(children, "", new Map());
  const before = lastChildren.get(parent) ?? new Map();
  const after = new Map();
  for (const [key, node] of before) {
    if (!wanted.has(key)) node.remove();
  }
  let next = parent.firstChild;
  for (const [key, item] of wanted) {
    const node = before.get(key) ?? create(item);
    if (typeof item !== "string") update(node, item);
    else if (node.data !== item) node.data = item;
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
    after.set(key, node);
  }
  lastChildren.set(parent, after);
}

/** @param {Element} root @param {Child} children */
export function render(root, children) {
  const focused = document.activeElement;
  patch(root, children);
  // A row that is moved up its list loses the focus on the way.
  if (focused instanceof HTMLElement && focused.isConnected && document.activeElement === document.body) {
    focused.focus({ preventScroll: true });
  }
}

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
