// @ts-check
// Follows the store, and draws it whenever it has changed.

import { Refusal, events, list, useToken } from './api.js';
import { draw } from './dom.js';
import { Feed } from './feed.js';
import { Model, instanceState } from './model.js';
import { tally } from './parts.js';
import { sections } from './sections.js';

const RETRY_MS = 1_000;
const LISTING_PAUSE_MS = 500;
const DRAW_PAUSE_MS_MIN = 100;
/** After drawing, the page rests this many times as long, so that a flood of events leaves it usable. */
const REST_FACTOR = 4;

const element = (/** @type {string} */ id) => /** @type {HTMLInputElement} */ (document.getElementById(id));
const sleep = (/** @type {number} */ ms) => new Promise((wake) => setTimeout(wake, ms));

const feed = new Feed();
/** What is shown: only ever a whole snapshot, and the changes since. @type {Model | undefined} */
let model;
let [isDrawDue, restUntil] = [false, 0];

function redraw() {
  if (isDrawDue) return;
  isDrawDue = true;
  setTimeout(() => requestAnimationFrame(drawNow), restUntil - performance.now());
}

function drawNow() {
  const started = performance.now();
  isDrawDue = false;
  draw(element('totals'), model ? [tally(model.all('actual'), instanceState)] : []);
  draw(element('sections'), model ? sections(model, element('filter').value.trim().toLowerCase()) : []);
  draw(element('feed'), model ? feed.shapes() : []);
  restUntil = performance.now() + Math.max(DRAW_PAUSE_MS_MIN, REST_FACTOR * (performance.now() - started));
}

/** @param {string} text @param {boolean} isLive */
function showLink(text, isLive) {
  element('link').textContent = text;
  document.body.classList.toggle('live', isLive);
}

/** Lists what events have outdated. @param {Model} into */
async function refresh(into) {
  await Promise.all([...into.outdated].map(async (collection) => {
    into.outdated.delete(collection);
    into.listings[collection] = await list(collection).catch((error) => {
      into.outdated.add(collection);
      throw error;
    });
  }));
}

/** Ends only by throwing. */
async function follow() {
  let filling = new Model();
  for await (const batch of events()) {
    for (const event of batch) {
      if (event.kind === 'reset') {
        filling = new Model();
      } else if (event.kind === 'synced') {
        await refresh(filling);
        model = filling;
        showLink('Live', true);
      } else {
        filling.apply(event);
        if (filling === model) feed.add(event);
      }
    }
    if (batch.length > 0 && filling === model) redraw();
  }
}

/** @returns {Promise<void>} */
async function askForToken() {
  element('login').hidden = false;
  element('token').focus();
  await new Promise((given) => element('login').addEventListener('submit', given, { once: true }));
  useToken(element('token').value);
  element('token').value = '';
  element('login').hidden = true;
}

async function keepFollowing() {
  for (;;) {
    const error = await follow().catch((error) => error);
    if (error instanceof Refusal && error.isAboutToken) {
      model = undefined;
      redraw();
      showLink(`Refused: ${error.message}`, false);
      await askForToken();
    } else {
      showLink(`Reconnecting: ${error.message}`, false);
      await sleep(RETRY_MS);
    }
  }
}

async function keepListing() {
  for (;; await sleep(LISTING_PAUSE_MS)) {
    // It is tried again, and the event stream says when the server is out of reach.
    if (model?.outdated.size) await refresh(model).then(redraw, () => {});
  }
}

element('login').addEventListener('submit', (event) => event.preventDefault());
element('filter').addEventListener('input', redraw);
keepFollowing();
keepListing();
