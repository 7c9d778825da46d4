// @ts-check
// What the sections are built from.

import { shape } from './dom.js';

/** @typedef {import('./dom.js').Shape} Shape */
/** @typedef {import('./model.js').Stored} Stored */
/** @typedef {{name: string, isTroubled: boolean, draw: () => Shape}} Entry */

const ENTRIES_MAX = 200;
/** In one section. Past that a card has only its counts. */
const SQUARES_MAX = 20_000;
const NOTE_LENGTH_MAX = 200;
/** A card with more squares takes a whole row. */
const NARROW_SQUARES_MAX = 120;

const NUMBERS = new Intl.NumberFormat('en');
const NAMES = new Intl.Collator('en', { numeric: true });

/** @param {number} count @returns {string} */
export const number = (count) => NUMBERS.format(count);

/** @param {string} text @returns {string} */
export const brief = (text) => (text.length > NOTE_LENGTH_MAX ? `${text.slice(0, NOTE_LENGTH_MAX)}…` : text);

/** @param {string | undefined} text @param {'note' | 'trouble'} [style] @returns {Shape | undefined} */
export const note = (text, style = 'note') => (text ? shape('p', { class: style }, brief(text)) : undefined);

/** @param {(string | false | undefined)[]} parts @returns {string} */
export const joined = (parts) => parts.filter(Boolean).join(' · ');

/** @param {[state: string, text: string][]} items @returns {Shape} */
export function legend(items) {
  const keyed = items.map(([state, text]) => shape('span', {}, [shape('i', { class: state }), shape('span', {}, text)]));
  return shape('div', { class: 'legend note' }, keyed);
}

/** @param {Stored[]} records @param {(record: Stored) => string} stateOf @returns {Shape} */
export function tally(records, stateOf) {
  const states = [...Map.groupBy(records, stateOf)].sort(([a], [b]) => NAMES.compare(a, b));
  return legend(states.map(([state, some]) => [state, `${number(some.length)} ${state}`]));
}

/** @param {[state: string, amount: number][]} parts @param {number} whole @returns {Shape} */
export function bar(parts, whole) {
  const part = (/** @type {[string, number]} */ [state, amount]) =>
    shape('span', { class: state, share: Math.min(1, amount / (whole || 1)) });
  return shape('div', { class: 'bar' }, parts.map(part));
}

/** @param {string} name @param {string} figure @param {(Shape | undefined)[]} body @param {number} [squares] */
export function card(name, figure, body, squares = 0) {
  const title = shape('div', { class: 'title' }, [shape('h3', {}, name), shape('span', {}, figure)]);
  return shape('article', { class: squares > NARROW_SQUARES_MAX ? 'wide' : undefined }, [title, ...body]);
}

/**
 * Makes a section's grids, while it has squares left.
 * @param {(record: Stored) => string} stateOf
 * @param {(record: Stored) => string} describe
 * @returns {(records: Stored[]) => Shape | undefined}
 */
export function grids(stateOf, describe) {
  let left = SQUARES_MAX;
  return (records) => {
    if (records.length > left) return note('Too many to draw. Filter by name to see each.');
    left -= records.length;
    const squares = records.map((record) => shape('i', { class: stateOf(record), title: describe(record) }));
    return shape('div', { class: 'grid' }, squares);
  };
}

/**
 * Shows the entries whose names have `filter` in them. Of too many, those in trouble are kept.
 * @param {string} title
 * @param {Entry[]} entries
 * @param {string} filter in lower case
 * @param {(shapes: Shape[]) => Shape} [frame]
 * @returns {Shape | undefined}
 */
export function section(title, entries, filter, frame = (cards) => shape('div', { class: 'cards' }, cards)) {
  const byName = (/** @type {Entry} */ a, /** @type {Entry} */ b) => NAMES.compare(a.name, b.name);
  const matches = entries.filter(({ name }) => name.toLowerCase().includes(filter));
  if (matches.length === 0) return undefined;
  matches.sort((a, b) => Number(b.isTroubled) - Number(a.isTroubled) || (a.name < b.name ? -1 : 1));
  const shown = matches.slice(0, ENTRIES_MAX).sort(byName);
  const count = shown.length < entries.length ? `${shown.length} of ${number(entries.length)}` : shown.length;
  const heading = shape('h2', {}, `${title} (${count})`);
  return shape('section', { id: title.toLowerCase() }, [heading, frame(shown.map((entry) => entry.draw()))]);
}
