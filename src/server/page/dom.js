// @ts-check
// Describes elements, and changes the document only where it differs. Text is only ever set as text.

/** @typedef {{id?: string, class?: string, title?: string, href?: string, share?: number}} Traits */
/** @typedef {{tag: string, traits: Traits, content: string | Shape[]}} Shape */

/**
 * @param {string} tag
 * @param {Traits} traits `share` is its part of its parent's width, from 0 to 1
 * @param {string | (Shape | false | '' | undefined)[]} [content]
 * @returns {Shape}
 */
export function shape(tag, traits, content = '') {
  return { tag, traits, content: typeof content === 'string' ? content : content.filter((child) => !!child) };
}

/** @type {WeakMap<Element, Shape>} */
const drawn = new WeakMap();

/** Makes `shapes` the children of `parent`. @param {Element} parent @param {Shape[]} shapes */
export function draw(parent, shapes) {
  let next = parent.firstElementChild;
  for (const wanted of shapes) {
    let element = /** @type {HTMLElement | null} */ (next);
    next = element?.nextElementSibling ?? null;
    if (element?.localName !== wanted.tag) {
      const made = document.createElement(wanted.tag);
      if (element) element.replaceWith(made);
      else parent.append(made);
      element = made;
    }
    update(element, wanted);
  }
  while (next) {
    const extra = next;
    next = next.nextElementSibling;
    extra.remove();
  }
}

/** @param {HTMLElement} element @param {Shape} wanted */
function update(element, wanted) {
  const [old, { traits, content }] = [drawn.get(element), wanted];
  for (const name of /** @type {const} */ (['id', 'class', 'title', 'href'])) {
    const value = traits[name];
    if (value === old?.traits[name]) continue;
    if (value) element.setAttribute(name, value);
    else element.removeAttribute(name);
  }
  if (traits.share !== old?.traits.share) element.style.width = traits.share ? `${100 * traits.share}%` : '';
  if (typeof content === 'string') {
    if (content !== (old?.content ?? '')) element.textContent = content;
  } else {
    if (typeof old?.content === 'string') element.textContent = '';
    draw(element, content);
  }
  drawn.set(element, wanted);
}
