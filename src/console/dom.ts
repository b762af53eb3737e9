// The page is built from nodes and never from markup, so that nobody's text can become any.

export type Child = Node | string | null | undefined | false;
export type Attributes = Record<string, string | boolean | undefined | ((event: Event) => unknown)>;

function setUp<E extends Element>(element: E, attributes: Attributes, children: Child[]): E {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === 'function') element.addEventListener(name.slice('on'.length), value);
    else if (value === true) element.setAttribute(name, '');
    else if (typeof value === 'string') element.setAttribute(name, value);
  }
  element.append(...children.map(toNode));
  return element;
}

const toNode = (child: Child): Node => (child instanceof Node ? child : new Text(child || ''));

export function h<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  attributes: Attributes = {},
  ...children: Child[]
) {
  return setUp(document.createElement(tag), attributes, children);
}

export function svg(
  tag: keyof SVGElementTagNameMap,
  attributes: Attributes = {},
  ...children: Child[]
) {
  return setUp(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);
}

/**
 * Changes only what differs, so that a refresh disturbs no click, focus or selection. An element
 * that stays keeps its listeners: give it or a parent a `data-key` that says what they are about.
 */
export function fill(parent: Element, ...children: Child[]): void {
  const old = [...parent.childNodes];
  children.map(toNode).forEach((next, index) => {
    const current = old[index];
    if (!current) parent.append(next);
    else if (current instanceof Element && current.cloneNode().isEqualNode(next.cloneNode()))
      fill(current, ...next.childNodes);
    else if (!current.isEqualNode(next)) current.replaceWith(next);
  });
  for (const left of old.slice(children.length)) left.remove();
}
