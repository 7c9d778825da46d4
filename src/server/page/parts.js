// @ts-check
// What the sections are built from.

import { shape } from './dom.js';

/** @typedef {import('./dom.js').Shape} Shape */
/** @typedef {import('./api.js').Stored} Stored */

const NOTE_LENGTH_MAX = 200;
/** A card with more squares takes a whole row. */
const NARROW_SQUARES_MAX = 120;

const NUMBERS = new Intl.NumberFormat('en');
const NAMES = new Intl.Collator('en', { numeric: true });
const TIMES = new Intl.DateTimeFormat('en-GB', { timeStyle: 'medium' });

/** @param {number} count @returns {string} */
export const number = (count) => NUMBERS.format(count);

/** @param {number} ms since the Unix epoch @returns {string} */
export const timeOfDay = (ms) => TIMES.format(ms);

/** @param {Stored} record @returns {string} */
export const fullName = (record) => `${record.namespace}/${record.name}`;

/** @param {string} text @returns {string} */
export const brief = (text) => (text.length > NOTE_LENGTH_MAX ? `${text.slice(0, NOTE_LENGTH_MAX)}…` : text);

/** @param {string | undefined} text @param {'note' | 'trouble'} [style] @returns {Shape | undefined} */
export const note = (text, style = 'note') => (text ? shape('p', { class: style }, brief(text)) : undefined);

/** What needs attention, in a box. @param {string[]} texts @returns {Shape[]} */
export const remarks = (texts) => (texts.length > 0 ? [shape('section', { id: 'notes' }, texts.map((text) => shape('p', {}, text)))] : []);

/** @param {(string | false | undefined)[]} parts @returns {string} */
export const joined = (parts) => parts.filter(Boolean).join(' · ');

/** @param {[state: string, text: string][]} items @returns {Shape} */
export function legend(items) {
  const keyed = items.map(([state, text]) => shape('span', {}, [shape('i', { class: state }), shape('span', {}, text)]));
  return shape('div', { class: 'legend note' }, keyed);
}

/** @param {Record<string, number>} counts by state @returns {Shape} */
export function tally(counts) {
  const states = Object.entries(counts).filter(([, count]) => count > 0).sort(([a], [b]) => NAMES.compare(a, b));
  return legend(states.map(([state, count]) => [state, `${number(count)} ${state}`]));
}

/** @param {[state: string, amount: number][]} parts @param {number} whole @returns {Shape} */
export function bar(parts, whole) {
  const part = (/** @type {[string, number]} */ [state, amount]) =>
    shape('span', { class: state, share: Math.min(1, amount / (whole || 1)) });
  return shape('div', { class: 'bar' }, parts.map(part));
}

/**
 * All of a card is a link.
 * @param {string} name @param {string} href @param {string} figure @param {(Shape | undefined)[]} body @param {number} [squares]
 * @returns {Shape}
 */
export function card(name, href, figure, body, squares = 0) {
  const title = shape('div', { class: 'title' }, [shape('h3', {}, name), shape('span', {}, figure)]);
  return shape('a', { href, class: squares > NARROW_SQUARES_MAX ? 'card wide' : 'card' }, [title, ...body]);
}

/**
 * @param {string} title
 * @param {{all: number, shown: Stored[]}} entries
 * @param {(entry: Stored) => string} nameOf
 * @param {(entry: Stored) => Shape} shapeOf
 * @param {(shapes: Shape[]) => Shape} [frame]
 * @returns {Shape[]}
 */
export function section(title, { all, shown }, nameOf, shapeOf, frame = (cards) => shape('div', { class: 'cards' }, cards)) {
  if (shown.length === 0) return [];
  const heading = shape('h2', {}, `${title} (${shown.length < all ? `${shown.length} of ${number(all)}` : all})`);
  const sorted = shown.toSorted((a, b) => NAMES.compare(nameOf(a), nameOf(b)));
  return [shape('section', { id: title.toLowerCase() }, [heading, frame(sorted.map(shapeOf))])];
}
