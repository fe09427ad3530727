// Builds elements. A string only ever becomes a text node or an attribute's value, never markup.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | Children} Child */
/** @typedef {{readonly length: number, readonly [index: number]: Child}} Children */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} Attributes */

/**
 * An HTML element. An attribute such as `onclick` adds a listener; false and null leave one out.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} [attributes]
 * @param {...Child} children
 */
export function h(tag, attributes = {}, ...children) {
  return fill(assign(document.createElement(tag), attributes), children);
}

/**
 * @template {keyof SVGElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} [attributes]
 * @param {...Child} children
 */
export function svg(tag, attributes = {}, ...children) {
  return fill(assign(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes), children);
}

/**
 * Replaces what an element holds.
 * @template {Element} E
 * @param {E} element
 * @param {...unknown} children
 */
export function fill(element, ...children) {
  const shown = children.flat(Infinity).filter((child) => child !== false && child != null);
  element.replaceChildren(...shown.map((child) => (child instanceof Node ? child : String(child))));
  return element;
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 */
function assign(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : String(value));
  }
  return element;
}

const FOCUSABLE = "a, button, input, select, textarea, summary, [tabindex]";

/**
 * Like `fill`, for content that is drawn again: the focus moves to the new twin of the control that had it.
 * @param {HTMLElement} element
 * @param {Child} children
 */
export function refill(element, children) {
  const focused = document.activeElement;
  if (!focused || focused === element || !element.contains(focused)) return void fill(element, children);
  /** @param {Element} it */
  const identity = (it) =>
    `${it.tagName} ${it.ariaLabel ?? (it.closest(".field")?.firstChild ?? it.closest("label") ?? it).textContent}`;
  const twins = () => [...element.querySelectorAll(FOCUSABLE)].filter((it) => identity(it) === identity(focused));
  const place = twins().indexOf(focused);
  fill(element, children);
  const twin = twins()[place];
  if (twin instanceof HTMLElement || twin instanceof SVGElement) twin.focus({ preventScroll: true });
  if (element.contains(document.activeElement)) return;
  element.tabIndex = -1;
  element.focus({ preventScroll: true });
}

let lastId = 0;

export function uniqueId() {
  return `id-${++lastId}`;
}
