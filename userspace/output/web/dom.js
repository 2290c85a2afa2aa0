// Builds elements. A string only ever becomes a text node or an attribute's value, so names stay text.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | undefined>} attributes
 * @param {...Content} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function el(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined) element.setAttribute(name, value);
  }
  return fill(element, children);
}

/**
 * @template {Element} Parent
 * @param {Parent} parent
 * @param {Content[]} children
 * @returns {Parent}
 */
export function fill(parent, children) {
  parent.replaceChildren();
  for (const child of children) if (child) parent.append(child);
  return parent;
}

/** @type {(text: string, action: () => void, attributes?: Record<string, string>) => HTMLButtonElement} */
export const button = (text, action, attributes = {}) => {
  const element = el("button", { type: "button", ...attributes }, text);
  element.addEventListener("click", action);
  return element;
};

/** @type {(label: string, change: (text: string, input: HTMLInputElement) => void) => HTMLInputElement} */
export const field = (label, change) => {
  const input = el("input", { type: "search", placeholder: label, "aria-label": label });
  input.addEventListener("input", () => change(input.value.trim().toLowerCase(), input));
  return input;
};

/** @type {(label: string, isOn: boolean, change: (isOn: boolean) => void) => HTMLElement} */
export const toggle = (label, isOn, change) => {
  const input = el("input", { type: "checkbox" });
  input.checked = isOn;
  input.addEventListener("change", () => change(input.checked));
  return el("label", {}, input, " ", label);
};

/** @type {(title: string, hint: string, ...children: Content[]) => HTMLElement} */
export const card = (title, hint, ...children) =>
  el("section", { class: "card", "aria-label": title }, el("h2", {}, title), hint && el("p", { class: "hint" }, hint), ...children);

/** @type {(...cards: Content[]) => HTMLElement} */
export const pair = (...cards) => el("div", { class: "pair" }, ...cards);

/** @type {(notes: string[]) => Content} */
export const noteList = (notes) => notes.length > 0 && el("ul", { class: "notes" }, ...notes.map((note) => el("li", {}, note)));

/** @type {(entries: [string, string, boolean?][]) => HTMLElement} */
export const figures = (entries) => {
  const each = entries.map(([name, value, warns]) => el("div", {}, el("dt", {}, name), el("dd", { class: warns ? "warning" : undefined }, value)));
  return el("dl", { class: "figures" }, ...each);
};

/**
 * A colour of the present theme, for a canvas.
 * @type {(name: string) => string}
 */
export const colour = (name) => {
  const probe = document.body.appendChild(el("span", { style: `color: var(--${name})` }));
  const value = getComputedStyle(probe).color;
  probe.remove();
  return value;
};

/**
 * Draws now, and again when the width or the theme changes.
 * @type {(element: Element, draw: () => void) => void}
 */
export const keepDrawn = (element, draw) => {
  let width = 0;
  const redraw = () => (width = element.clientWidth) > 0 && draw();
  new ResizeObserver(() => element.clientWidth !== width && requestAnimationFrame(redraw)).observe(element);
  addEventListener("theme", redraw);
};
