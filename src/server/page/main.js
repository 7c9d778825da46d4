// @ts-check
// Shows the view that the address names, and reads it again whenever an event says that it may have changed.

import { address, linkTo } from './address.js';
import { Refusal, events, read, sleep, useToken } from './api.js';
import { choiceOfLogs, detailShapes, eventsOf, logsOf } from './detail.js';
import { draw } from './dom.js';
import { EVENTS_MAX, Feed } from './feed.js';
import { remarks, tally } from './parts.js';
import { sections } from './sections.js';

/** @typedef {import('./address.js').Address} Address */
/** @typedef {import('./api.js').Stored} Stored */

const RETRY_MS = 1_000;
const PAUSE_MS_MIN = 100;
/** After reading and drawing, the page rests this many times as long, so that a flood of events burdens neither it nor the daemon. */
const REST_FACTOR = 4;
/** A record's view is also read this often, since it shows ages and what belongs to the record. */
const DETAIL_PERIOD_MS = 2_000;
/** Warnings come with no event. */
const WARNINGS_PERIOD_MS = 5_000;
/** Events start this far back. Few of the revisions concern any one record. */
const REVISIONS_BACK = { record: 1_000, overview: 20 };
const TYPING_PAUSE_MS = 150;

const element = (/** @type {string} */ id) => /** @type {HTMLInputElement} */ (document.getElementById(id));

/** @param {string} text @param {boolean} isLive */
function showLink(text, isLive) {
  element('link').textContent = text;
  document.body.classList.toggle('live', isLive);
}

function clear() {
  for (const id of ['totals', 'warnings', 'sections', 'logs', 'feed']) draw(element(id), []);
}

/** Reads a view, draws it and returns it. @param {Address} at @param {AbortSignal} signal @returns {Promise<Stored>} */
async function refresh(at, signal) {
  if (!at.kind) {
    const overview = await read('ui/data/overview', { search: at.search }, signal);
    draw(element('totals'), [tally(overview.totals)]);
    draw(element('sections'), sections(overview, at.search));
    return overview;
  }
  const detail = await read('ui/data/detail', { kind: at.kind, name: at.name }, signal).catch((error) => {
    if (error instanceof Refusal && [400, 404, 500].includes(error.status)) return { problem: error.message };
    throw error;
  });
  draw(element('sections'), detailShapes(at, detail));
  return detail;
}

/** @param {Address} at @param {Stored} detail @param {AbortSignal} signal */
async function followLogs(at, detail, signal) {
  const logs = logsOf(at, detail);
  if (!logs) return;
  let isDrawDue = false;
  const drawSoon = () => {
    if (isDrawDue) return;
    isDrawDue = true;
    sleep(PAUSE_MS_MIN, signal).then(() => {
      isDrawDue = false;
      draw(element('logs'), logs.shapes(choiceOfLogs(at)));
      element('login').hidden = !logs.isRefused;
    }, () => {});
  };
  drawSoon();
  await logs.follow(drawSoon, signal);
}

/** Shows the warnings of `trimtab status`. @param {AbortSignal} signal */
async function followWarnings(signal) {
  for (;;) {
    draw(element('warnings'), remarks((await read('v1/status', {}, signal)).warnings ?? []));
    await sleep(WARNINGS_PERIOD_MS, signal);
  }
}

/** Keeps a view current. It ends only by throwing. @param {Address} at @param {number} back @param {AbortSignal} signal */
async function follow(at, back, signal) {
  const feed = new Feed();
  let first = await refresh(at, signal);
  showLink('Live', true);
  // The record may yet be created.
  while (first.problem) first = await sleep(DETAIL_PERIOD_MS, signal).then(() => refresh(at, signal));
  let isOutdated = false;
  const listen = async () => {
    const query = { after: `${Math.max(1, first.revision - back)}`, ...(at.kind && eventsOf(at)) };
    for await (const batch of events(query, EVENTS_MAX, signal)) {
      const isNew = (/** @type {Stored} */ event) => Number(event.cursor.split('.')[1]) > first.revision;
      for (const event of batch) feed.add(event, isNew(event));
      if (batch.some(isNew)) isOutdated = true;
      else draw(element('feed'), feed.shapes());
    }
  };
  const keepCurrent = async () => {
    for (let started = performance.now(), took = 0; ; ) {
      draw(element('feed'), feed.shapes());
      await sleep(REST_FACTOR * took, signal);
      do await sleep(PAUSE_MS_MIN, signal);
      while (!isOutdated && !(at.kind && performance.now() - started > DETAIL_PERIOD_MS));
      [isOutdated, started] = [false, performance.now()];
      await refresh(at, signal);
      took = performance.now() - started;
    }
  };
  await Promise.all([listen(), keepCurrent(), at.kind ? followLogs(at, first, signal) : followWarnings(signal)]);
}

/** @param {Address} at @param {AbortSignal} signal */
async function keepFollowing(at, signal) {
  for (let back = REVISIONS_BACK[at.kind ? 'record' : 'overview']; ; ) {
    const attempt = new AbortController();
    const error = await follow(at, back, AbortSignal.any([signal, attempt.signal])).catch((error) => error);
    attempt.abort();
    signal.throwIfAborted();
    if (error instanceof Refusal && error.isAboutToken) {
      clear();
      showLink(`Not connected: ${error.message}`, false);
      element('login').hidden = false;
      return element('token').focus();
    }
    // If only the earlier events are gone, there is nothing to wait for.
    if (back > 0 && error instanceof Refusal && error.status === 410) {
      back = 0;
      continue;
    }
    showLink(`Reconnecting: ${error.message}`, false);
    await sleep(RETRY_MS, signal);
  }
}

let [view, shown] = [new AbortController(), ''];

/** A hidden tab lets go of its streams, since a browser has only six connections to a daemon that speaks HTTP/1.1. */
function start() {
  view.abort();
  if (document.hidden) return;
  const at = address();
  if (shown !== linkTo(at.kind, at.name)) {
    clear();
    scrollTo(0, 0);
  }
  [view, shown] = [new AbortController(), linkTo(at.kind, at.name)];
  document.title = at.kind ? `${at.name} · Trimtab` : 'Trimtab';
  if (element('filter').value.trim() !== at.search) element('filter').value = at.search;
  element('login').hidden = true;
  const { signal } = view;
  keepFollowing(at, signal).catch((error) => signal.aborted || reportError(error));
}

let typing = 0;
element('filter').addEventListener('input', () => {
  clearTimeout(typing);
  typing = setTimeout(() => {
    const link = linkTo('', '', { search: element('filter').value.trim() });
    // Going back should leave the search, and not undo one letter of it.
    if (address().kind) location.assign(link);
    else location.replace(link);
  }, TYPING_PAUSE_MS);
});
element('login').addEventListener('submit', (event) => {
  event.preventDefault();
  useToken(element('token').value);
  element('token').value = '';
  start();
});
addEventListener('hashchange', start);
document.addEventListener('visibilitychange', start);
start();
