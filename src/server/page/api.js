// @ts-check
// The daemon's API. Streams are read with fetch, since an EventSource cannot send a token.

/** A record or a reply, whose fields are in /openapi.json. @typedef {Record<string, any>} Stored */
/** @typedef {Record<string, string>} Query */

/** Three heartbeats. */
const SILENCE_MS_MAX = 15_000;
const TOKEN_KEY = 'trimtab-token';

/** A problem that the daemon reported. */
export class Refusal extends Error {
  /** @param {{status: number, detail?: string}} problem */
  constructor({ status, detail }) {
    super(detail ?? `the server answered ${status}`);
    this.status = status;
    /** Whether another token might help. */
    this.isAboutToken = status === 401 || status === 403;
  }
}

/** @param {string} token */
export function useToken(token) {
  sessionStorage.setItem(TOKEN_KEY, token.trim());
}

/** @param {number} ms @param {AbortSignal} signal @returns {Promise<void>} */
export async function sleep(ms, signal) {
  await new Promise((wake) => setTimeout(wake, ms));
  signal.throwIfAborted();
}

/** @param {string} path @param {Query} query @param {AbortSignal} signal @returns {Promise<Response>} */
async function get(path, query, signal) {
  const token = sessionStorage.getItem(TOKEN_KEY);
  /** @type {HeadersInit} */
  const headers = token ? { authorization: `Bearer ${token}` } : {};
  const response = await fetch(`${path}?${new URLSearchParams(query)}`, { signal, headers });
  if (response.ok) return response;
  if (response.status === 401 && !token) throw new Refusal({ status: 401, detail: 'this daemon needs a token' });
  throw new Refusal(await response.json().catch(() => ({ status: response.status })));
}

/** @param {string} path @param {Query} query @param {AbortSignal} signal @returns {Promise<Stored>} */
export async function read(path, query, signal) {
  return (await get(path, query, AbortSignal.any([signal, AbortSignal.timeout(SILENCE_MS_MAX)]))).json();
}

/**
 * The lines of a stream, in batches.
 * @param {string} path @param {Query} query @param {AbortSignal} signal
 * @returns {AsyncGenerator<string[]>}
 */
export async function* lines(path, query, signal) {
  const abort = new AbortController();
  const watchSilence = () => setTimeout(() => abort.abort(new Error('the server has gone silent')), SILENCE_MS_MAX);
  let [silence, partial] = [watchSilence(), ''];
  try {
    const body = /** @type {ReadableStream} */ ((await get(path, query, AbortSignal.any([signal, abort.signal]))).body);
    const reader = body.pipeThrough(new TextDecoderStream()).getReader();
    for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
      clearTimeout(silence);
      silence = watchSilence();
      const batch = (partial + piece.value).split('\n');
      partial = batch.pop() ?? '';
      yield batch;
    }
  } finally {
    clearTimeout(silence);
    abort.abort();
  }
}

/**
 * Events in batches, of each of which only the last `count` are decoded. It ends only by throwing.
 * @param {Query} query @param {number} count @param {AbortSignal} signal
 * @returns {AsyncGenerator<Stored[]>}
 */
export async function* events(query, count, signal) {
  for await (const text of lines('v1/events', query, signal)) {
    const batch = text.filter((line) => line.startsWith('data: ')).slice(-count).map((line) => JSON.parse(line.slice(6)));
    const problem = batch.find((data) => !data.kind);
    if (problem) throw new Refusal(problem);
    if (batch.length > 0) yield batch;
  }
  throw new Error('the server has shut down');
}
