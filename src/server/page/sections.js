// @ts-check
// One section for each family: pure functions from the model to shapes.

import { shape } from './dom.js';
import { fullName, instanceState, serverState, unused, usageByCell } from './model.js';
import { bar, card, grids, joined, legend, note, number, section, tally } from './parts.js';

/** @typedef {import('./dom.js').Shape} Shape */
/** @typedef {import('./model.js').Model} Model */
/** @typedef {import('./model.js').Stored} Stored */
/** @typedef {(model: Model, filter: string) => Shape | undefined} Section */

/** @param {Stored} lrp @returns {string | undefined} */
function troubleOf(lrp) {
  const why = lrp.placement_error ?? (lrp.state === 'crashed' ? lrp.crash_reason || 'crashed' : undefined);
  return why && `${lrp.index}: ${why}`;
}

/** @type {Section} */
function processes(model, filter) {
  const copiesOf = Map.groupBy(model.all('actual'), (lrp) => /** @type {string} */ (lrp.process_guid));
  const grid = grids(instanceState, (lrp) => joined([
    `${lrp.index}`,
    instanceState(lrp),
    lrp.cell_id,
    lrp.version > 0 && `version ${lrp.version}`,
    lrp.crash_count > 0 && `${lrp.crash_count} crashes`,
  ]));
  const entries = [...new Set([...model.families.desired.keys(), ...copiesOf.keys()])].map((name) => {
    const [desired, copies] = [model.families.desired.get(name), copiesOf.get(name) ?? []];
    const running = copies.filter((lrp) => lrp.state === 'running').length;
    const draw = () => {
      copies.sort((a, b) => a.index - b.index);
      const update = desired?.update_status && `update ${desired.update_status.phase}`;
      const about = desired && joined([desired.domain, desired.stack, update, desired.annotation]);
      const body = [grid(copies), tally(copies, instanceState), note(about ?? 'Not desired')];
      const figure = `${number(running)} / ${number(desired?.instances ?? 0)}`;
      return card(name, figure, [...body, note(copies.map(troubleOf).find(Boolean), 'trouble')], copies.length);
    };
    return { name, isTroubled: running !== desired?.instances, draw };
  });
  return section('Processes', entries, filter);
}

/** @param {number} used @param {number} all @param {string} unit @returns {Shape[]} */
function gauge(used, all, unit) {
  const text = shape('p', { class: 'note' }, `${number(used)} / ${number(all)} ${unit}`);
  return [bar([[used > 0.9 * all ? 'extra' : 'claimed', used]], all), text];
}

/** @type {Section} */
function cells(model, filter) {
  const usages = usageByCell(model);
  const row = (/** @type {Stored} */ cell) => {
    const usage = usages.get(cell.cell_id) ?? unused();
    const pools = model.listings['port-ranges'].flatMap(({ name, min, max }) => {
      const held = [...usage.ports].filter((port) => min <= port && port <= max).length;
      return held > 0 || name === 'default' ? gauge(held, max - min + 1, name) : [];
    });
    const taints = cell.taints.map((/** @type {Stored} */ { key, value }) => (value ? `${key}: ${value}` : key));
    const marks = note(joined([!cell.present && 'absent', cell.present && cell.withdrawn && `withdrawn: ${cell.withdrawn}`, ...taints]), 'trouble');
    const columns = [
      [shape('h3', {}, cell.cell_id), note(joined([cell.zone, cell.stack, cell.host])), marks],
      number(usage.instances),
      gauge(usage.memory_mb, cell.memory_mb, 'MB'),
      gauge(usage.disk_mb, cell.disk_mb, 'MB'),
      pools,
    ];
    return shape('tr', {}, columns.map((content) => shape('td', {}, content)));
  };
  const entries = model.listings.cells.map((cell) => (
    { name: cell.cell_id, isTroubled: !cell.present || Boolean(cell.withdrawn) || cell.taints.length > 0, draw: () => row(cell) }));
  const head = shape('tr', {}, ['Cell', 'Instances', 'Memory', 'Disk', 'Ports'].map((text) => shape('th', {}, text)));
  return section('Cells', entries, filter, (rows) => shape('table', {}, [head, ...rows]));
}

/** @type {Section} */
function fleets(model, filter) {
  const fleetOf = (/** @type {Stored} */ server) => `${server.namespace}/${server.labels?.fleet ?? '(no fleet)'}`;
  const grid = grids(serverState, (server) => joined([server.name, serverState(server), server.status.cell_id]));
  const entries = [...Map.groupBy(model.all('game_server'), fleetOf)].map(([name, servers]) => {
    const idle = servers.filter((server) => serverState(server) === 'idle').length;
    const waiting = note(servers.find(({ status }) => status.waiting)?.status.waiting, 'trouble');
    const draw = () =>
      card(name, `${number(idle)} free`, [grid(servers), tally(servers, serverState), waiting], servers.length);
    return { name, isTroubled: idle === 0, draw };
  });
  return section('Fleets', entries, filter);
}

/** @type {Section} */
function gangs(model, filter) {
  const entries = model.listings.units.filter((unit) => unit.group).map((unit) => {
    const { group, status, created, assumed, bound } = unit;
    const isTroubled = status !== 'Scheduled' || unit.shortfall > 0;
    const draw = () => card(fullName(group), status, [
      bar([['bound', bound], ['assumed', assumed]], Math.max(group.min_member, bound + assumed)),
      legend([['bound', `${number(bound)} bound`], ['assumed', `${number(assumed)} assumed`]]),
      note(joined([`needs ${number(group.min_member)}`, `${number(created)} created`, unit.reason])),
    ]);
    return { name: fullName(group), isTroubled, draw };
  });
  return section('Gangs', entries, filter);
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

/** @type {Section} */
function rollouts(model, filter) {
  const entries = model.all('rollout').map((rollout) => {
    const [{ status, steps = [], max_weight }, shares] = [rollout, sharesOf(rollout)];
    const percent = (/** @type {number} */ weight) => `${Math.round((100 * weight) / max_weight)}%`;
    const draw = () => card(fullName(rollout), status.phase, [
      bar(shares.map(([state, weight]) => [state, weight]), max_weight),
      legend(shares.map(([state, weight, name]) => [state, `${percent(weight)} ${name}`])),
      note(joined([steps.length ? `${status.step} of ${steps.length} steps done` : 'driven by hand', status.waiting])),
      note(status.abort_reason, 'trouble'),
    ]);
    return { name: fullName(rollout), isTroubled: status.phase !== 'Promoted', draw };
  });
  return section('Rollouts', entries, filter);
}

/** @param {Model} model @param {string} filter @returns {Shape[]} */
export function sections(model, filter) {
  const shown = [processes, fleets, gangs, rollouts, cells].flatMap((one) => one(model, filter) ?? []);
  const nothing = filter ? 'Nothing has that name.' : 'Nothing is here yet. Start with trimtab apply -f FILE.';
  return shown.length > 0 ? shown : [shape('p', {}, nothing)];
}
