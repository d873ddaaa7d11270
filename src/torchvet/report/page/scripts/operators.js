// The map of operators by dtype.

const DTYPE_FAMILIES = ["float", "bfloat", "int", "uint", "bool", "complex"];
const ARROWS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };
const ROWS_AT_ONCE = 60;
const supports = new Map(summary.supports.map((support) => [support.name, support]));

function byFamilyAndWidth(one, other) {
  const family = (dtype) => DTYPE_FAMILIES.findIndex((name) => dtype.startsWith(name)) >>> 0;
  return family(one) - family(other) || other.localeCompare(one, "en", { numeric: true });
}

// The map is one stop for the Tab key, not thousands: arrows move within it.
function moveWithArrows(event) {
  const [down, right] = ARROWS[event.key] ?? [];
  const cell = event.target.closest("td");
  if (down === undefined || !cell || event.altKey || event.metaKey) return;
  event.preventDefault();
  const { rows } = event.currentTarget;
  let [row, place] = [cell.parentElement.rowIndex, cell.cellIndex];
  while (rows[(row += down)]?.cells[(place += right)]) {
    const link = rows[row].cells[place].querySelector("a");
    if (link) {
      [event.target.tabIndex, link.tabIndex] = [-1, 0];
      return link.focus();
    }
  }
}

function mapCell(column, operator, dtype, support) {
  if (!support) return html("td");
  const { sign, meaning } = supports.get(support);
  const href = address("checks", { column: column.name, area: "operators", q: `[${operator}-${dtype}` });
  const words = `${operator}, ${dtype}: ${meaning}`;
  return html("td", { class: support }, html("a", { href, title: words, "aria-label": words, tabindex: -1 }, sign));
}

async function drawMap(state) {
  const column = columnNamed(state.column);
  if (!column?.supports) return { count: "This backend has no checks of operators." };
  const entries = await block("operators", column);
  const dtypes = entries.dtype.values.toSorted(byFamilyAndWidth);
  const all = new Map(entries.operator.values.map((operator) => [operator, new Map()]));
  entries.support.codes.forEach((_, row) => {
    all.get(valueAt(entries.operator, row)).set(valueAt(entries.dtype, row), valueAt(entries.support, row));
  });
  const wanted = (state.q ?? "").trim().toLowerCase();
  const found = [...all].filter(
    ([operator, own]) => operator.toLowerCase().includes(wanted) && (!state.support || [...own.values()].includes(state.support)),
  );
  const head = html("tr", null, ["Operator", ...dtypes].map((text) => html("th", { scope: "col" }, text)));
  const row = ([operator, own]) =>
    html(
      "tr",
      null,
      html("th", { scope: "row" }, html("code", null, operator)),
      dtypes.map((dtype) => mapCell(column, operator, dtype, own.get(dtype))),
    );
  const body = html("tbody");
  // The first rows show at once. The others follow between frames, for as long as this map is the one shown.
  function addRows() {
    body.append(...found.slice(body.rows.length, body.rows.length + ROWS_AT_ONCE).map(row));
    if (body.rows.length < found.length) requestAnimationFrame(() => setTimeout(() => body.isConnected && addRows()));
  }
  addRows();
  const map = html("table", { class: "map", style: `--dtypes: ${dtypes.length}`, keydown: moveWithArrows }, html("thead", null, head), body);
  const notRun = column.counts.get("operators").notrun;
  map.querySelector("a")?.setAttribute("tabindex", 0);
  return {
    count: `${number(found.length)} of ${number(all.size)} operators. An empty cell has no result. Arrow keys move in the map.`,
    content: [
      notRun > 0 && notice(`${counted(notRun, "check")} of operators did not run, so a cell may be worse than it shows.`),
      found.length > 0 && html("div", { class: "panel map-frame" }, map),
    ],
  };
}

async function operatorsView(state) {
  const checked = columns.filter((column) => column.supports);
  const title = heading("Operators by dtype");
  if (!checked.length) return [title, notice("These results hold no checks of the area operators.")];
  state.column ||= (checked.find((column) => column.supports.wrong || column.supports.fatal) ?? checked[0]).name;
  // The worst first, since a narrow screen shows only the first few.
  const kinds = summary.supports.toReversed();
  const totals = table(
    "totals",
    ["Backend", ...kinds.map(({ name, sign, meaning }) => mark(name, sign, meaning))],
    checked.map((column) => [
      html("a", { href: address("operators", { column: column.name }) }, column.title),
      ...kinds.map(({ name }) => number(column.supports[name] ?? 0)),
    ]),
  );
  const fields = [
    { name: "q", label: "Operator", placeholder: "Part of a name" },
    { name: "column", label: "Backend", choices: columnChoices(checked) },
    { name: "support", label: "With a dtype that is", choices: [["", "Anything"], ...kinds.map(({ name, meaning }) => [name, meaning])] },
  ];
  return [
    title,
    html("p", { class: "lead" }, "Each pair of an operator and a dtype shows the worst of its checks."),
    scrolling("panel", "Totals", totals),
    html("h3", null, "The map"),
    await filtered(state, fields, drawMap),
  ];
}
