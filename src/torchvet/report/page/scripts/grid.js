// A table of links is one stop for the Tab key, not hundreds. The arrow keys move within it.

const ARROWS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };

function placeOf(link) {
  return link.closest("td, th").cellIndex;
}

// Up and down go to the nearest link of the next row that has any, so that every link can be reached.
function neighbourOf(link, down, right) {
  const { rows } = link.closest("table");
  const linksIn = (row) => [...row.querySelectorAll("a")];
  let row = link.closest("tr");
  if (right) return linksIn(row)[linksIn(row).indexOf(link) + right];
  while ((row = rows[row.rowIndex + down])) {
    const distance = (other) => Math.abs(placeOf(other) - placeOf(link));
    const [nearest] = linksIn(row).sort((one, other) => distance(one) - distance(other));
    if (nearest) return nearest;
  }
}

function makeGrid(table) {
  table.querySelectorAll("a").forEach((link, place) => (link.tabIndex = place ? -1 : 0));
  table.addEventListener("focusin", ({ target }) => {
    table.querySelector("a[tabindex='0']")?.setAttribute("tabindex", -1);
    target.tabIndex = 0;
    // A browser leaves a link where it is if a part of it is in view, even under the table's headings.
    if (target.matches(":focus-visible")) target.scrollIntoView({ block: "nearest", inline: "nearest" });
  });
  table.addEventListener("keydown", (event) => {
    const step = ARROWS[event.key];
    if (!step || event.altKey || event.metaKey || !event.target.matches("a")) return;
    event.preventDefault();
    neighbourOf(event.target, ...step)?.focus();
  });
  return table;
}
