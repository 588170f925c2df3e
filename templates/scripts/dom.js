// Making elements. Text from a log enters the page only as text nodes.

/** @param {string} selector @param {ParentNode} root */
const all = (selector, root = document) => /** @type {HTMLElement[]} */ ([...root.querySelectorAll(selector)]);

/** For an element that the templates always write. @param {string} selector @param {ParentNode} root */
const one = (selector, root = document) => all(selector, root)[0];

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Partial<HTMLElementTagNameMap[Tag]>} properties @param {...(Node | string)} children
 */
function element(tag, properties = {}, ...children) {
  const made = document.createElement(tag);
  Object.assign(made, properties);
  made.append(...children);
  return made;
}

/** @param {string} tag @param {Record<string, string | number>} attributes @param {...(Node | string)} children */
function shape(tag, attributes, ...children) {
  const made = document.createElementNS(one("svg").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, String(value));
  made.append(...children);
  return made;
}

/** @param {string} className @param {() => void} onclick @param {...(Node | string)} children */
const button = (className, onclick, ...children) => element("button", { type: "button", className, onclick }, ...children);

/** @param {string} name @param {Record<string, string>} options @param {(value: string) => void} onChoice */
function choice(name, options, onChoice) {
  const entries = Object.entries(options).map(([value, text]) => element("option", { value }, text));
  const select = element("select", { className: "action", onchange: () => onChoice(select.value) }, ...entries);
  select.setAttribute("aria-label", name);
  return select;
}
