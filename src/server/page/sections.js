// @ts-check
// The overview, with one section for each family: pure functions from the daemon's reply to shapes.

import { linkTo } from './address.js';
import { shape } from './dom.js';
import { bar, card, fullName, joined, legend, note, number, section, tally } from './parts.js';

/** @typedef {import('./dom.js').Shape} Shape */
/** @typedef {import('./api.js').Stored} Stored */

/** A process, a fleet or a task. @param {string} kind @returns {(entry: Stored) => Shape} */
const cardOf = (kind) => ({ name, process, figure, squares, tally: counts, about, trouble }) => {
  const square = (/** @type {[string, string]} */ [state, title]) => shape('i', { class: state, title });
  const parts = /** @type {[string, number][]} */ (Object.entries(counts));
  const all = parts.reduce((sum, [, count]) => sum + count, 0);
  const picture = all > 0 ? [squares ? shape('div', { class: 'grid' }, squares.map(square)) : bar(parts, all), tally(counts)] : [];
  const href = process ? linkTo('process', process) : linkTo(kind, name);
  return card(name.replace(/\/$/, '/(no fleet)'), href, figure, [...picture, note(about), note(trouble, 'trouble')], squares?.length);
};

/** @param {number} used @param {number} all @param {string} unit @returns {Shape[]} */
function gauge(used, all, unit) {
  const text = shape('p', { class: 'note' }, `${number(used)} / ${number(all)} ${unit}`);
  return [bar([[used > 0.9 * all ? 'extra' : 'claimed', used]], all), text];
}

/** @param {Stored} usage @returns {Shape} */
function cellRow({ cell, instances, reserved: [memory, disk, cpu], pools }) {
  const taints = cell.taints.map((/** @type {Stored} */ { key, value }) => (value ? `${key}: ${value}` : key));
  const marks = joined([!cell.present && 'absent', cell.present && cell.withdrawn && `withdrawn: ${cell.withdrawn}`, ...taints]);
  const name = shape('h3', {}, [shape('a', { href: linkTo('cell', cell.cell_id) }, cell.cell_id)]);
  const columns = [
    [name, note(joined([cell.zone, cell.stack, cell.host])), note(marks, 'trouble')],
    number(instances),
    gauge(memory, cell.memory_mb, 'MB'),
    gauge(cpu / 1_000, (cell.cpu_millis ?? 0) / 1_000, 'cores'),
    gauge(disk, cell.disk_mb, 'MB'),
    pools.flatMap((/** @type {[string, number, number]} */ [range, held, all]) => gauge(held, all, range)),
  ];
  return shape('tr', {}, columns.map((content) => shape('td', {}, content)));
}

/** @param {Shape[]} rows @returns {Shape} */
function cellTable(rows) {
  const titles = ['Cell', 'Instances', 'Memory reserved', 'CPU reserved', 'Disk reserved', 'Ports held'];
  const head = shape('tr', {}, titles.map((text) => shape('th', {}, text)));
  return shape('div', { class: 'scroll' }, [shape('table', {}, [head, ...rows])]);
}

/** @param {Stored} unit @returns {Shape} */
function gangCard({ group, status, created, assumed, bound, reason }) {
  return card(fullName(group), linkTo('gang', fullName(group)), status, [
    bar([['bound', bound], ['assumed', assumed]], Math.max(group.min_member, bound + assumed)),
    legend([['bound', `${number(bound)} bound`], ['assumed', `${number(assumed)} assumed`]]),
    note(joined([`needs ${number(group.min_member)}`, `${number(created)} created`, reason])),
  ]);
}

/** @param {Stored} rollout @returns {[state: string, weight: number, name: string][]} */
function sharesOf({ stable_service, canary_service, max_weight, status: { split } }) {
  /** @type {[string, number, string][]} */
  const others = [
    ['canary', split.weight, split.canary_process ?? canary_service],
    ...(split.extras ?? []).map((/** @type {Stored} */ extra) => ['extra', extra.weight, extra.service]),
  ];
  const stable = others.reduce((left, [, weight]) => left - weight, max_weight);
  return [['stable', stable, split.stable_process ?? stable_service], ...others];
}

/** @param {Stored} rollout @returns {Shape} */
function rolloutCard(rollout) {
  const [{ status, steps = [], max_weight }, shares] = [rollout, sharesOf(rollout)];
  const percent = (/** @type {number} */ weight) => `${Math.round((100 * weight) / max_weight)}%`;
  return card(fullName(rollout), linkTo('rollout', fullName(rollout)), status.phase, [
    bar(shares.map(([state, weight]) => [state, weight]), max_weight),
    legend(shares.map(([state, weight, name]) => [state, `${percent(weight)} ${name}`])),
    note(joined([steps.length ? `steps done: ${status.step} of ${steps.length}` : 'driven by hand', status.waiting])),
    note(status.abort_reason, 'trouble'),
  ]);
}

/** @param {Stored} overview @param {string} search @returns {Shape[]} */
export function sections({ processes, fleets, tasks, gangs, rollouts, cells }, search) {
  const nameOf = (/** @type {Stored} */ { name }) => name;
  const shown = [
    section('Processes', processes, nameOf, cardOf('process')),
    section('Fleets', fleets, nameOf, cardOf('fleet')),
    section('Gangs', gangs, ({ group }) => fullName(group), gangCard),
    section('Rollouts', rollouts, fullName, rolloutCard),
    section('Tasks', tasks, nameOf, cardOf('task')),
    section('Cells', cells, ({ cell }) => cell.cell_id, cellRow, cellTable),
  ].flat();
  const nothing = search ? 'Nothing has that name.' : 'Nothing is here yet. Start with trimtab apply -f FILE.';
  return shown.length > 0 ? shown : [shape('p', {}, nothing)];
}
