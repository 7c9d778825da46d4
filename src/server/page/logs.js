// @ts-check
// The output of a process, a task or a game server, as it is written.

import { Refusal, lines, sleep } from './api.js';
import { shape } from './dom.js';
import { timeOfDay } from './parts.js';

/** @typedef {import('./api.js').Stored} Stored */
/** @typedef {import('./dom.js').Shape} Shape */

const LINES_MAX = 500;
const TAIL = '50';
const LINE_LENGTH_MAX = 2_000;
const RETRY_MS = 2_000;
const COLOURS = /\x1b\[[\d;]*m/g;

/** Each index's lines arrive apart. One with no time stays after the line before it. @param {Stored[]} all @returns {Stored[]} */
function inOrder(all) {
  all.forEach((line, at) => (line.order ??= line.time ?? all[at - 1]?.order ?? 0));
  return all.sort((one, other) => one.order - other.order);
}

export class Logs {
  /** @type {Stored[]} */
  #lines = [];
  /** Why there may be no more lines. */
  #problem = '';
  /** Whether the token's role may not read logs. */
  isRefused = false;

  /** @param {string} name @param {string} index empty for all */
  constructor(name, index) {
    this.name = name;
    this.index = index;
  }

  /** Follows until a task's output ends, or `signal`. @param {() => void} changed @param {AbortSignal} signal */
  async follow(changed, signal) {
    const query = { follow: 'true', tail: TAIL, ...(this.index && { index: this.index }) };
    for (;; await sleep(RETRY_MS, signal)) {
      try {
        /** Each connection starts with the last lines again. @type {Stored[]} */
        let kept = [];
        for await (const batch of lines(`v1/logs/${encodeURIComponent(this.name)}`, query, signal)) {
          kept = inOrder([...kept, ...batch.filter(Boolean).slice(-2 * LINES_MAX).map((line) => JSON.parse(line))]).slice(-LINES_MAX);
          [this.#lines, this.#problem] = [kept, ''];
          changed();
        }
        return;
      } catch (error) {
        signal.throwIfAborted();
        this.isRefused = error instanceof Refusal && error.isAboutToken;
        this.#problem = this.isRefused ? 'Logs need a token with the role deploy or admin.' : /** @type {Error} */ (error).message;
        changed();
        if (this.isRefused) return;
      }
    }
  }

  /** @param {Shape | undefined} remark @returns {Shape[]} */
  shapes(remark) {
    const line = (/** @type {Stored} */ { time, index, text, warning }) => shape('p', { class: warning ? 'trouble' : undefined }, [
      shape('time', {}, [time && timeOfDay(time / 1e6), index].filter((part) => part !== undefined).join(' ')),
      shape('span', {}, text.slice(0, LINE_LENGTH_MAX).replace(COLOURS, '')),
    ]);
    const all = this.#lines.length > 0 ? this.#lines.map(line) : [shape('p', { class: 'note' }, 'No output yet.')];
    return [shape('section', {}, [
      shape('h2', {}, this.index ? `Logs of index ${this.index}` : 'Logs'),
      remark,
      this.#problem && shape('p', { class: 'trouble' }, this.#problem),
      // A reversed column keeps to its end as it grows.
      !this.isRefused && shape('div', { class: 'log' }, [shape('div', {}, all)]),
    ])];
  }
}
