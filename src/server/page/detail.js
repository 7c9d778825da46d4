// @ts-check
// One record: the tables and notes that `trimtab describe` prints, with links to the records that they name.

import { linkTo } from './address.js';
import { shape } from './dom.js';
import { Logs } from './logs.js';
import { note, number, remarks } from './parts.js';

/** @typedef {import('./address.js').Address} Address */
/** @typedef {import('./api.js').Stored} Stored */
/** @typedef {import('./dom.js').Shape} Shape */
/** @typedef {{title?: string, heading: string[], rows: string[][], more: number}} Table */

/** The logs of a process with more instances start with its first alone. */
const INSTANCES_FOLLOWED_MAX = 20;
/** The kind of record that each column or label names. */
const LINKS = new Map([
  ['PROCESS', 'process'], ['CELL', 'cell'], ['Cell:', 'cell'], ['SERVER', 'game-server'], ['TASK', 'task'], ['Run of:', 'task'],
  ['ROLLOUT', 'rollout'],
]);

/** The filter for the events about a record. @param {Address} address @returns {Record<string, string>} */
export function eventsOf({ kind, name }) {
  const [namespace, short] = name.includes('/') ? name.split('/') : ['default', name];
  if (kind === 'process') return { process_guid: name };
  if (kind === 'cell') return { cell_id: name };
  if (kind === 'task') return { name };
  return kind === 'fleet' ? { namespace, labels: short ? `fleet=${short}` : '!fleet' } : { namespace, name: short };
}

/** @param {Address} address @param {Stored} detail @returns {Logs | undefined} */
export function logsOf({ kind, name, index }, detail) {
  /** @type {Table | undefined} */
  const instances = detail.tables.find((/** @type {Table} */ { heading }) => heading.includes('INDEX'));
  const first = instances && instances.rows.length > INSTANCES_FOLLOWED_MAX ? instances.rows[0][1] : '';
  if (kind === 'process') return new Logs(name, index || first);
  return kind === 'task' || kind === 'game-server' ? new Logs(name.split('/').pop() ?? '', '') : undefined;
}

/** @param {Address} address @returns {Shape | undefined} */
export function choiceOfLogs({ kind, name, index }) {
  if (index) return shape('p', { class: 'note' }, [shape('a', { href: linkTo(kind, name) }, 'Show the other indices too')]);
  return kind === 'process' ? note('Choose an index in the table of instances to follow it alone.') : undefined;
}

/** @param {Table} table @param {Address} address @returns {Shape} */
function tableShape({ title, heading, rows, more }, address) {
  const rowShape = (/** @type {string[]} */ row) => shape('tr', {}, row.map((text, column) => {
    if (heading.length === 0 && column === 0) return shape('th', {}, text.replace(/:$/, ''));
    const [label, isIndex] = [heading[column] ?? row[0], heading[column] === 'INDEX'];
    const kind = LINKS.get(label);
    const isElsewhere = kind && text !== '-' && !(kind === address.kind && text === address.name);
    const href = isIndex ? linkTo('process', row[0], { index: text }) : isElsewhere && linkTo(kind, text);
    return shape('td', {}, href ? [shape('a', { href }, text)] : text);
  }));
  const head = heading.length > 0 && shape('tr', {}, heading.map((text) => shape('th', {}, text.replaceAll('_', ' '))));
  return shape('section', {}, [
    title && shape('h2', {}, title),
    shape('div', { class: 'scroll' }, [shape('table', { class: head ? 'rows' : 'facts' }, [head, ...rows.map(rowShape)])]),
    note(more > 0 ? `And ${number(more)} more, which the command line lists.` : undefined),
  ]);
}

/** @param {Address} address @param {Stored} detail which has only a `problem` if it could not be read @returns {Shape[]} */
export function detailShapes(address, { tables = [], notes, problem }) {
  const title = shape('div', { class: 'heading' }, [
    shape('a', { href: linkTo('', '') }, '← Everything'),
    shape('h2', {}, [shape('span', {}, address.kind.replace('-', ' ')), shape('b', {}, address.name)]),
  ]);
  const why = [...(problem ? [problem] : notes.rows.flat()), ...(notes?.more ? [`and ${number(notes.more)} more`] : [])];
  return [title, ...remarks(why), ...tables.map((/** @type {Table} */ table) => tableShape(table, address))];
}
