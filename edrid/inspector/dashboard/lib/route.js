// The view and its settings live in the URL's hash: `#/run?id=…&action=…`.

import { withoutBlanks } from "./http.js";

export function href(view, params = {}) {
  const search = new URLSearchParams(withoutBlanks(params)).toString();
  return search ? `#/${view}?${search}` : `#/${view}`;
}

export function currentRoute() {
  const [, view, search] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  return { view, params: Object.fromEntries(new URLSearchParams(search)) };
}

/** Records a change that the view has already drawn. */
export function remember(params) {
  history.replaceState(null, "", href(currentRoute().view, params));
}
