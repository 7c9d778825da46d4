// @ts-check
// The latest events, in words.

import { shape } from './dom.js';
import { fullName, instanceState, serverState } from './model.js';
import { brief, joined } from './parts.js';

/** @typedef {import('./model.js').Event} Event */

const EVENTS_MAX = 100;
const TIMES = new Intl.DateTimeFormat('en-GB', { timeStyle: 'medium' });

/** @param {Event} event @returns {string} */
function describe(event) {
  const record = event.after ?? event.before ?? event.request ?? event;
  const { process_guid, index, cell_id } = record;
  if (event.kind === 'instance_ended') {
    const { instance, ending } = event.end;
    return joined([`${instance.process_guid}/${instance.index}`, instance.cell_id, ending.reason]);
  }
  if (event.kind.startsWith('desired')) return joined([process_guid, `${record.instances} wanted`]);
  if (event.kind.startsWith('task')) return joined([record.task_guid, event.after?.state, event.after?.reason]);
  if (index !== undefined) {
    return joined([`${process_guid}/${index}`, event.after && instanceState(record), cell_id, event.crash_reason]);
  }
  if (event.kind.startsWith('game_server')) return joined([fullName(record), event.after && serverState(record)]);
  const name = record.namespace ? fullName(record) : record.key ?? record.name ?? record.metadata?.name;
  return joined([name, cell_id, record.status?.phase ?? record.status, event.cause]);
}

export class Feed {
  /** Oldest first. @type {{event: Event, at: number}[]} */
  #latest = [];

  /** @param {Event} event */
  add(event) {
    if (this.#latest.push({ event, at: Date.now() }) > EVENTS_MAX) this.#latest.shift();
  }

  /** @returns {import('./dom.js').Shape[]} */
  shapes() {
    const items = this.#latest.toReversed().map(({ event, at }) => shape('li', {}, [
      shape('time', {}, TIMES.format(at)),
      shape('b', {}, event.kind),
      shape('p', {}, brief(describe(event))),
    ]));
    return [shape('h2', {}, 'Events'), shape('ol', {}, items.length ? items : [shape('li', {}, 'None since this page opened.')])];
  }
}
