// @ts-check
// The daemon's API. Events are read with fetch, since an EventSource cannot send a token.

/** Three heartbeats. */
const SILENCE_MS_MAX = 15_000;
const TOKEN_KEY = 'trimtab-token';

/** A problem that the daemon reported. */
export class Refusal extends Error {
  /** @param {{status: number, detail?: string}} problem */
  constructor({ status, detail }) {
    super(detail ?? `the server answered ${status}`);
    /** Whether another token might help. */
    this.isAboutToken = status === 401 || status === 403;
  }
}

/** @param {string} token */
export function useToken(token) {
  sessionStorage.setItem(TOKEN_KEY, token.trim());
}

/** @param {string} path @param {AbortSignal} signal @returns {Promise<Response>} */
async function get(path, signal) {
  const token = sessionStorage.getItem(TOKEN_KEY);
  const response = await fetch(`v1/${path}`, { signal, headers: token ? { authorization: `Bearer ${token}` } : {} });
  if (response.ok) return response;
  throw new Refusal(await response.json().catch(() => ({ status: response.status })));
}

/** @param {string} collection @returns {Promise<any[]>} */
export async function list(collection) {
  return (await (await get(collection, AbortSignal.timeout(SILENCE_MS_MAX))).json()).items;
}

/**
 * Every record, and then every change, in batches. It ends only by throwing.
 * @returns {AsyncGenerator<import('./model.js').Event[]>}
 */
export async function* events() {
  const abort = new AbortController();
  const watchSilence = () => setTimeout(() => abort.abort(new Error('the server has gone silent')), SILENCE_MS_MAX);
  let [silence, partial] = [watchSilence(), ''];
  try {
    const body = /** @type {ReadableStream} */ ((await get('events?snapshot=true', abort.signal)).body);
    const reader = body.pipeThrough(new TextDecoderStream()).getReader();
    for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
      clearTimeout(silence);
      silence = watchSilence();
      const lines = (partial + piece.value).split('\n');
      partial = lines.pop() ?? '';
      const batch = lines.filter((line) => line.startsWith('data: ')).map((line) => JSON.parse(line.slice(6)));
      const problem = batch.find((data) => !data.kind);
      if (problem) throw new Refusal(problem);
      yield batch;
    }
    throw new Error('the server has shut down');
  } finally {
    clearTimeout(silence);
    abort.abort();
  }
}
