// Makes elements, and brings the page up to them. Text only ever becomes a text node, never markup.

const SVG_TAGS = ["svg", "path", "line"];

/**
 * A property that starts with `on` is a handler. Any other is an attribute, which false and null leave out.
 * @param {string} tag With any classes, as in `p.note`.
 * @param {Properties} [properties]
 * @param {Child[]} children
 */
export function h(tag, properties = {}, ...children) {
  const [name = "div", ...classes] = tag.split(".");
  const element = SVG_TAGS.includes(name)
    ? document.createElementNS("http://www.w3.org/2000/svg", name)
    : document.createElement(name);
  if (classes.length > 0) element.classList.add(...classes);
  for (const [key, value] of Object.entries(properties)) {
    if (key.startsWith("on")) Object.assign(element, { [key]: value });
    else if (value || value === 0) element.setAttribute(key, value === true ? "" : String(value));
  }
  element.append(...nodes(children));
  return element;
}

/** @param {Child} child @returns {Node[]} */
function nodes(child) {
  if (Array.isArray(child)) return child.flatMap(nodes);
  return child ? [typeof child === "string" ? new Text(child) : child] : [];
}

const HANDLERS = /** @type {const} */ ([
  "onclick",
  "oninput",
  "onchange",
  "onsubmit",
  "onpointermove",
  "onpointerleave",
]);

/**
 * Changes only what differs, so that focus, scrolling, selection and typing outlast a refresh. Elements with
 * different ids are never taken for one another.
 * @param {Element} parent
 * @param {Child} content
 */
export function patch(parent, content) {
  const wanted = nodes(content);
  for (const [index, fresh] of wanted.entries()) {
    const old = parent.childNodes[index];
    if (old instanceof Text && fresh instanceof Text) {
      if (old.data !== fresh.data) old.data = fresh.data;
    } else if (
      old instanceof Element &&
      fresh instanceof Element &&
      old.tagName === fresh.tagName &&
      old.id === fresh.id
    ) {
      for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of fresh.attributes)
        if (old.getAttribute(name) !== value) old.setAttribute(name, value);
      for (const name of HANDLERS) Reflect.set(old, name, Reflect.get(fresh, name));
      patch(old, [...fresh.childNodes]);
    } else if (old) old.replaceWith(fresh);
    else parent.append(fresh);
  }
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/** @param {string} selector Of an element that is there. */
export const find = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
