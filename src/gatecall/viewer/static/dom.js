// Views describe the page with `h`, and `patch` changes only what differs. So a live update keeps
// scroll, focus, selection and typed text. A string only ever becomes a text node.

const SVG = "http://www.w3.org/2000/svg";
const SVG_TAGS = new Set(["svg", "path"]);
const described = new WeakMap();

/** As in h("a.button", { href }, "Open"). Children that are null, false or "" are left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const props = { ...(isProps(rest[0]) ? rest.shift() : {}) };
  props.class = [...classes, props.class].filter(Boolean).join(" ") || null;
  const children = rest.flat(Infinity).filter((child) => child || child === 0);
  return { selector, tag, props, children };
}

/** The same description as last time while `facts` are the same, which `patch` then skips. */
export function reused(kept, key, facts, describe) {
  const signature = JSON.stringify(facts);
  if (kept.get(key)?.signature !== signature) kept.set(key, { signature, child: describe() });
  return kept.get(key).child;
}

export function patch(parent, children) {
  const old = new Map();
  const oldKey = keyMaker();
  for (const node of parent.childNodes) old.set(oldKey(described.get(node)), node);
  const newKey = keyMaker();
  const nodes = children.map((child) => {
    const key = newKey(child);
    const node = old.get(key) ?? create(child);
    old.delete(key);
    return update(node, child);
  });
  // Removing first means that what stays is not moved, which would take its focus away.
  for (const node of old.values()) node.remove();
  let place = parent.firstChild;
  for (const node of nodes) {
    if (node === place) place = place.nextSibling;
    else parent.insertBefore(node, place);
  }
}

function isProps(value) {
  return value?.constructor === Object && !value.selector;
}

/** Without a key of its own, a node is known by its selector and its place among its like. */
function keyMaker() {
  const counts = new Map();
  return (child) => {
    const kind = child?.selector ? `${child.selector} ${child.props.key ?? ""}` : "text";
    counts.set(kind, (counts.get(kind) ?? 0) + 1);
    return `${kind} ${counts.get(kind)}`;
  };
}

function create({ tag }) {
  if (!tag) return document.createTextNode("");
  return SVG_TAGS.has(tag) ? document.createElementNS(SVG, tag) : document.createElement(tag);
}

function update(node, child) {
  if (!child.selector) {
    if (node.data !== String(child)) node.data = child;
    return node;
  }
  const before = described.get(node);
  if (before === child) return node;
  for (const name in { ...before?.props, ...child.props }) {
    if (before?.props[name] !== child.props[name]) set(node, name, child.props[name]);
  }
  described.set(node, child);
  patch(node, child.children);
  return node;
}

function set(node, name, value) {
  if (name === "key") return;
  if (name.startsWith("on")) node[name] = value ?? null;
  else if (name === "value" || name === "checked") {
    if (node[name] !== value) node[name] = value;
  } else if (name.startsWith("--")) node.style.setProperty(name, value);
  else if (value == null || (value === false && !name.startsWith("aria-"))) {
    node.removeAttribute(name);
  } else node.setAttribute(name, value);
}
