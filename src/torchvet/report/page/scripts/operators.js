// The map of operators by dtype.

const DTYPE_FAMILIES = ["float", "bfloat", "int", "uint", "bool", "complex"];
// The last columns are of checks that have no dtype of their own.
const OTHER_COLUMNS = new Map([["combined", "combined conditions"], ["invalid", "invalid arguments"]]);
const ROWS_AT_ONCE = 60;
const supports = new Map(summary.supports.map((support) => [support.name, support]));

function byFamilyAndWidth(one, other) {
  const family = (dtype) => DTYPE_FAMILIES.findIndex((name) => dtype.startsWith(name)) >>> 0;
  if (OTHER_COLUMNS.has(one) && OTHER_COLUMNS.has(other)) return one.localeCompare(other);
  return family(one) - family(other) || other.localeCompare(one, "en", { numeric: true });
}

function checksOfCell(operator, dtype) {
  if (dtype === "combined") return `test_pairs[${operator.replace("nn.functional.", "")}]`;
  return dtype === "invalid" ? `test_errors[${operator}]` : `[${operator}-${dtype}`;
}

function mapCell(column, operator, dtype, support) {
  if (!support) return html("td");
  const { sign, meaning } = supports.get(support);
  const href = address("checks", { column: column.name, area: "operators", q: checksOfCell(operator, dtype) });
  const words = `${operator}, ${OTHER_COLUMNS.get(dtype) ?? dtype}: ${meaning}`;
  return html("td", { class: support }, html("a", { href, title: words, "aria-label": words, tabindex: -1 }, sign));
}

async function drawMap(state) {
  const { named, words } = splitQuery(state.q, columns);
  const column = named[0] ?? columnNamed(state.column);
  if (!column?.supports) return { count: "This backend has no checks of operators." };
  const entries = await block("operators", column);
  const dtypes = entries.dtype.values.toSorted(byFamilyAndWidth);
  const all = new Map(entries.operator.values.map((operator) => [operator, new Map()]));
  entries.support.codes.forEach((_, row) => {
    all.get(valueAt(entries.operator, row)).set(valueAt(entries.dtype, row), valueAt(entries.support, row));
  });
  const found = [...all].filter(
    ([operator, own]) =>
      words.every((word) => plain(operator).includes(word)) && (!state.support || [...own.values()].includes(state.support)),
  );
  const head = html("tr", null, ["Operator", ...dtypes.map((dtype) => OTHER_COLUMNS.get(dtype) ?? dtype)].map((text) => html("th", { scope: "col" }, text)));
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
  // Coming back from a cell, that cell must be there at once.
  while (leftAt.has(location.hash) && body.rows.length < found.length) addRows();
  const map = html("table", { class: "map", style: `--dtypes: ${dtypes.length}` }, html("thead", null, head), body);
  const notRun = column.counts.get("operators").notrun;
  return {
    count: `${number(found.length)} of ${number(all.size)} operators on ${column.title}. An empty cell has no result. Arrow keys move in the map.`,
    content: [
      notRun > 0 && notice(`${counted(notRun, "check")} of operators did not run, so a cell may be worse than it shows.`),
      found.length > 0 && html("div", { class: "panel frame" }, makeGrid(map)),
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
    { name: "q", label: "Operator", placeholder: "Part of a name, such as LayerNorm" },
    { name: "column", label: "Backend", choices: columnChoices(checked) },
    { name: "support", label: "With a dtype that is", choices: [["", "Anything"], ...kinds.map(({ name, meaning }) => [name, meaning])] },
  ];
  return [
    title,
    html("p", { class: "lead" }, "Each cell shows the worst of its checks. Combined conditions and invalid arguments have columns of their own."),
    scrolling("panel", "Totals", totals),
    html("h3", null, "The map"),
    await filtered(state, fields, drawMap),
  ];
}
