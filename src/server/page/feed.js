// @ts-check
// The latest events, in words.

import { shape } from './dom.js';
import { brief, fullName, joined, timeOfDay } from './parts.js';

/** @typedef {import('./api.js').Stored} Stored */

export const EVENTS_MAX = 100;

/** @param {Stored} event @returns {string} */
function describe(event) {
  const { kind, after } = event;
  const record = after ?? event.before ?? event.request ?? event;
  const { process_guid, index, cell_id, status } = record;
  if (kind === 'instance_ended') {
    const { instance, ending } = event.end;
    return joined([`${instance.process_guid}/${instance.index}`, instance.cell_id, ending.reason]);
  }
  if (kind.startsWith('desired')) return joined([process_guid, after && `${record.instances} wanted`]);
  if (kind.startsWith('task')) return joined([record.task_guid, after?.state, after?.reason]);
  if (index !== undefined) {
    const why = event.crash_reason ?? after?.placement_error;
    return joined([`${process_guid}/${index}`, after?.stopping ? 'stopping' : after?.state, cell_id, why]);
  }
  if (kind.startsWith('game_server')) return joined([fullName(record), after && status.state, after && status.availability]);
  const name = record.namespace ? fullName(record) : record.key ?? record.name ?? record.metadata?.name;
  return joined([name, cell_id, status?.phase ?? status, event.cause]);
}

export class Feed {
  /** Oldest first. @type {{event: Stored, time: string}[]} */
  #latest = [];

  /** Events carry no time, so one from before the view was opened shows none. @param {Stored} event @param {boolean} isNew */
  add(event, isNew) {
    // The page causes these itself, by reading logs.
    if (event.kind === 'log_requested') return;
    if (this.#latest.push({ event, time: isNew ? timeOfDay(Date.now()) : 'earlier' }) > EVENTS_MAX) this.#latest.shift();
  }

  /** @returns {import('./dom.js').Shape[]} */
  shapes() {
    const items = this.#latest.toReversed().map(({ event, time }) => shape('li', {}, [
      shape('time', {}, time),
      shape('b', {}, event.kind),
      shape('p', {}, brief(describe(event))),
    ]));
    return [shape('h2', {}, 'Events'), shape('ol', {}, items.length ? items : [shape('li', {}, 'None lately.')])];
  }
}
