// @ts-check
// What the page shows is all in its address, so that a link to it can be shared: #/process/web?index=2 or #/?search=eu.

/** @typedef {{kind: string, name: string, search: string, index: string}} Address */

/** @param {string} kind @param {string} name @param {Record<string, string>} [query] @returns {string} */
export function linkTo(kind, name, query = {}) {
  const path = kind && `${kind}/${name.split('/').map(encodeURIComponent).join('/')}`;
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value)).toString();
  return `#/${path}${given && `?${given}`}`;
}

/** @returns {Address} `kind` is empty for the overview. */
export function address() {
  const [path, ...rest] = location.hash.replace(/^#\/?/, '').split('?');
  const [[kind, ...parts], query] = [path.split('/'), new URLSearchParams(rest.join('?'))];
  // Unlike decodeURIComponent, this takes a stray % as it is.
  const name = new URLSearchParams(`name=${parts.join('/')}`).get('name') ?? '';
  return { kind, name, search: query.get('search') ?? '', index: query.get('index') ?? '' };
}
