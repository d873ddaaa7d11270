// Showing the view that the address names.

const VIEWS = new Map([
  ["checks", checksView],
  ["check", checkView],
  ["defects", defectsView],
  ["defect", defectView],
  ["operators", operatorsView],
  ["speed", speedView],
  ["memory", memoryView],
]);
const [main, overview, stage, search] = ["content", "overview", "view", "search"].map((id) => document.getElementById(id));
let latestVisit = 0;

async function contentOf(view, state) {
  try {
    return await VIEWS.get(view)?.(state);
  } catch (error) {
    return [heading("This view cannot be shown"), notice(`The file may be damaged, or the browser too old. ${error}`)];
  }
}

async function show({ moveFocus }) {
  const visit = ++latestVisit;
  const { view, state } = currentRoute();
  main.setAttribute("aria-busy", "true");
  const content = await contentOf(view, state);
  if (visit !== latestVisit) return;
  refill(stage, content);
  [overview.hidden, stage.hidden] = [Boolean(content), !content];
  const tab = ["check", "defect"].includes(view) ? `${view}s` : content ? view : "overview";
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.dataset.view === tab ? "page" : null;
  const shown = content ? stage : overview;
  const title = shown.querySelector("h2");
  document.title = content ? `${title.textContent} · torchvet matrix` : "torchvet matrix";
  if (moveFocus) {
    const { scrolled = 0, link, frame } = leftAt.get(location.hash) ?? {};
    const returnedTo = link && [...shown.querySelectorAll("a")].find((one) => one.hash === link);
    scrollTo(0, returnedTo ? scrolled : 0);
    if (returnedTo && frame) returnedTo.closest(".frame")?.scrollTo(...frame);
    (returnedTo || title).focus();
  }
  main.removeAttribute("aria-busy");
}

main.addEventListener("click", ({ target }) => {
  const link = target.closest("a");
  if (!link || link.closest(".pager")) return;
  const frame = link.closest(".frame");
  leftAt.set(location.hash, { scrolled: scrollY, link: link.hash, frame: frame && [frame.scrollLeft, frame.scrollTop] });
});
document.querySelector("header").addEventListener("click", () => leftAt.clear());
document.querySelector(".skip-link").addEventListener("click", (event) => {
  event.preventDefault(); // or its address would be taken for a view's
  main.focus();
});
search.addEventListener("submit", (event) => {
  event.preventDefault();
  location.hash = address("checks", { q: search.elements[0].value });
  search.reset();
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.matches("input, select")) return;
  event.preventDefault();
  search.elements[0].focus();
});
addEventListener("hashchange", () => show({ moveFocus: true }));

overview.querySelectorAll(".grid").forEach(makeGrid);
startTheme();
show({ moveFocus: false });
