// @ts-check
// The records that the page shows. Their fields are in /openapi.json.

/** @typedef {Record<string, any>} Stored */
/** @typedef {{kind: string, before?: Stored, after?: Stored} & Stored} Event */
/** @typedef {'cells' | 'port-ranges' | 'units'} Listed */

/** @param {Stored} record @returns {string} */
export const fullName = (record) => `${record.namespace}/${record.name}`;

/**
 * How each family that is kept from events tells its records apart.
 * @type {Record<string, (record: Stored) => string>}
 */
const KEYS = {
  desired: (lrp) => lrp.process_guid,
  actual: (lrp) => `${lrp.process_guid}/${lrp.index}/${lrp.tag.epoch}`,
  game_server: fullName,
  port_holding: (holding) => `${holding.cell_id}/${holding.range}/${holding.ref_id}`,
  rollout: fullName,
};

/**
 * Events do not tell of absent cells, the default range or units' counts, so these are listed again when they change.
 * @type {Record<string, Listed>}
 */
const LISTED = { cell: 'cells', port_range: 'port-ranges', unit: 'units', member: 'units' };

export class Model {
  /** @type {Record<string, Map<string, Stored>>} */
  families = Object.fromEntries(Object.keys(KEYS).map((family) => [family, new Map()]));
  /** @type {Record<Listed, Stored[]>} */
  listings = { cells: [], 'port-ranges': [], units: [] };
  /** @type {Set<Listed>} */
  outdated = new Set(Object.values(LISTED));

  /** @param {Event} event */
  apply({ kind, before, after }) {
    const family = kind.slice(0, kind.lastIndexOf('_'));
    if (family in LISTED) this.outdated.add(LISTED[family]);
    if (!(family in KEYS)) return;
    if (after) this.families[family].set(KEYS[family](after), after);
    else if (before) this.families[family].delete(KEYS[family](before));
  }

  /** @param {string} family @returns {Stored[]} */
  all(family) {
    return [...this.families[family].values()];
  }
}

/** @param {Stored} lrp @returns {string} */
export function instanceState(lrp) {
  if (lrp.stopping) return 'stopping';
  if (lrp.presence === 'evacuating' && lrp.leaving_for === 'update') return 'superseded';
  if (lrp.presence !== 'ordinary') return lrp.presence;
  return lrp.draining ? 'draining' : lrp.state;
}

/** @param {Stored} server @returns {string} */
export function serverState({ spec, status, deletion_time }) {
  if (status.state !== 'Running') return status.state?.toLowerCase() ?? 'waiting';
  if (status.availability !== 'Idle') return status.availability.toLowerCase();
  if (deletion_time || spec.constraints?.some((/** @type {Stored} */ one) => one.effective)) return 'draining';
  const met = (status.conditions ?? []).filter((/** @type {Stored} */ one) => one.status === 'True');
  const passes = (/** @type {string} */ gate) => met.some((/** @type {Stored} */ one) => one.type === gate);
  return (spec.readiness_gates ?? []).every(passes) ? 'idle' : 'unready';
}

/** @typedef {{instances: number, memory_mb: number, disk_mb: number, ports: Set<number>}} Usage */

/** @returns {Usage} */
export const unused = () => ({ instances: 0, memory_mb: 0, disk_mb: 0, ports: new Set() });

/** @param {Model} model @returns {Map<string, Usage>} */
export function usageByCell(model) {
  /** @type {Map<string, Usage>} */
  const cells = new Map();
  const of = (/** @type {string} */ id) => /** @type {Usage} */ (cells.get(id) ?? cells.set(id, unused()).get(id));
  for (const lrp of model.all('actual').filter((lrp) => lrp.cell_id)) {
    const usage = of(lrp.cell_id);
    usage.instances += 1;
    usage.memory_mb += lrp.memory_mb ?? 0;
    usage.disk_mb += lrp.disk_mb ?? 0;
    for (const { host_port } of lrp.assigned_ports ?? []) usage.ports.add(host_port);
  }
  for (const { status } of model.all('game_server').filter(({ status }) => status.cell_id)) {
    for (const { policy, host_port, host_port_range } of status.ports ?? []) {
      const { min, max } = host_port_range ?? { min: host_port, max: host_port };
      if (policy === 'LoadBalancer' || policy === 'None') continue;
      for (let port = min; port <= max; port += 1) of(status.cell_id).ports.add(port);
    }
  }
  for (const { cell_id, ports } of model.all('port_holding')) {
    for (const port of ports) of(cell_id).ports.add(port);
  }
  return cells;
}
