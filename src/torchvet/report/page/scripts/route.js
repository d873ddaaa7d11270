// All of a view's state is in the address, as #view?name=value, so that any of it can be linked to.

function currentRoute() {
  const [, view, query] = location.hash.match(/^#?([^?]*)\??(.*)$/s);
  return { view, state: Object.fromEntries(new URLSearchParams(query)) };
}

function address(view, state) {
  const query = new URLSearchParams(Object.entries(state).filter(([, value]) => value)).toString();
  return `#${view}${query && "?"}${query}`;
}

// A change of filter is no step in the history.
function remember(state) {
  history.replaceState(null, "", address(currentRoute().view, state));
}

// For each address left behind: the link by which it was left, and how far the page and that link's table were scrolled.
const leftAt = new Map();
