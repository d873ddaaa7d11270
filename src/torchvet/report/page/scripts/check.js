// One check on one backend: its promise, what happened, and how to see it again.

const COPIED_MILLISECONDS = 1500;
const MEASURED_NAMES = new Map([
  ["placement", "Computed on"],
  ["fallbacks", "Fell back for"],
  ["trials", "Trials"],
  ["error", "Relative error"],
  ["cpu_error", "The CPU's relative error"],
  ["left_out", "Left out"],
]);
const PLACEMENTS = new Map([
  ["device", "the device"],
  ["fallback", "the CPU, by fallback"],
  ["unknown", "unknown: the backend gives no signal of fallbacks"],
]);

// For a POSIX shell, or for PowerShell, which also ends a quotation at a curly quote.
function quoted(argument, isWindows) {
  if (/^[\w:=./-]+$/.test(argument)) return argument;
  return `'${isWindows ? argument.replace(/['\u2018-\u201b]/g, "$&$&") : argument.replaceAll("'", "'\\''")}'`;
}

function rerunCommand(column, source, id) {
  const words = [...source.rerun, ...(id.startsWith("-") ? ["--"] : []), id];
  return words.map((word) => quoted(word, column.isWindows)).join(" ");
}

function inWords(value) {
  if (Array.isArray(value)) return value.map(inWords).join(", ") || "none";
  if (value && typeof value === "object") {
    return Object.entries(value).map(([name, item]) => `${name}: ${inWords(item)}`).join("; ") || "none";
  }
  if (typeof value !== "number" || Number.isInteger(value)) return String(value ?? "none");
  return Math.abs(value) < 1e-3 ? value.toExponential(2) : String(Number(value.toPrecision(4)));
}

function factList(pairs) {
  const known = pairs.filter(([, value]) => value);
  return html("dl", { class: "facts panel padded" }, known.map(([name, value]) => [html("dt", null, name), html("dd", null, value)]));
}

// `shown` holds the same text, to be selected where the clipboard is closed, as it is over plain HTTP.
function copyButton(words, label, text, shown) {
  let timer;
  async function click() {
    try {
      await navigator.clipboard.writeText(text);
      button.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(shown);
      button.textContent = "Selected";
    }
    clearTimeout(timer);
    timer = setTimeout(() => (button.textContent = words), COPIED_MILLISECONDS);
  }
  const button = html("button", { type: "button", "aria-label": label, "aria-live": "polite", click }, words);
  return button;
}

function copyable(title, text) {
  const content = html("pre", null, text);
  const button = copyButton("Copy", `Copy: ${title}`, text, content);
  return [html("div", { class: "titled" }, html("h3", null, title), button), html("div", { class: "panel" }, content)];
}

function measurements(measured) {
  const curves = curvesOf(measured);
  const figures = Object.entries(measured)
    .filter(([name]) => name !== "curves" || !curves.length)
    .map(([name, value]) => [MEASURED_NAMES.get(name) ?? name, (name === "placement" && PLACEMENTS.get(value)) || inWords(value)]);
  return [
    curves.length > 0 && [
      html("h3", null, "Gauges"),
      html("div", { class: "charts" }, curves.map((curve) => curveCard(curve, measured))),
    ],
    figures.length > 0 && [html("h3", null, "Measured"), factList(figures)],
  ];
}

function caveats(check) {
  return [
    check.baseline === "flaky" && notice("Flaky: a rerun in a fresh worker gave another outcome. This is the worst of them."),
    check.failed_earlier && notice("It went wrong in an earlier run with the same versions, so it may be flaky."),
    check.machines_differ && notice("Like devices gave different outcomes. This is the worst of them."),
  ];
}

async function peers(id, current) {
  const tables = await Promise.all(columns.map((column) => block("checks", column)));
  const items = columns.map((column, place) => {
    const row = rowOf(tables[place], id);
    if (row < 0) return html("span", { class: "muted" }, `${column.title}: no result`);
    const link = { href: address("check", { column: column.name, id }), "aria-current": column === current && "true" };
    return html("a", link, `${column.title} `, outcomeMark(valueAt(tables[place].outcome, row)));
  });
  return html("ul", { class: "peers" }, items.map((item) => html("li", null, item)));
}

async function checkView({ column: name, id = "" }) {
  if (!id) return [heading("No check is named"), notice("Choose one from ", html("a", { href: "#checks" }, "the list of checks"), ".")];
  const column = columnNamed(name);
  const title = heading(html("code", null, id));
  const checks = column && (await block("checks", column));
  const row = checks ? rowOf(checks, id) : -1;
  if (row < 0) {
    return [title, name && notice(`These results have no record of this check on ${name}.`), await peers(id)];
  }
  const check = { ...rowAt(checks, row), ...(await detailsOf(column, row)) };
  const source = column.sources.find(({ run, device }) => run === check.run && device === check.device);
  const needing = summary.tiers.filter(({ members }) => members.includes(id)).map((tier) => tier.name);
  const defects = check.outcome === "pass" ? [] : await defectsOf(column);
  const causes = defects.filter((defect) => defect.checks.includes(id)).map((defect) => html("li", null, defectLink(defect)));
  const elsewhere = html("div");
  // The other columns may be large, and this check need not wait for them.
  requestAnimationFrame(() => setTimeout(async () => elsewhere.append(await peers(id, column))));
  const trail = [
    html("a", { href: address("checks", { column: name }) }, column.title),
    " › ",
    html("a", { href: address("checks", { column: name, area: check.area }) }, check.area),
  ];
  return html(
    "article",
    { class: "check" },
    html("p", { class: "trail" }, trail),
    title,
    html(
      "p",
      { class: "verdict" },
      outcomeMark(check.outcome),
      html("span", { class: "muted" }, `on ${column.title}: ${outcomes.get(check.outcome).meaning}`),
      standingFlag(check.baseline),
    ),
    caveats(check),
    causes.length > 0 && [html("h3", null, "Defects behind it"), html("ul", { class: "panel padded causes" }, causes)],
    check.promise && [html("h3", null, "Promise"), html("p", { class: "panel padded" }, check.promise)],
    check.message && copyable("What happened", check.message),
    measurements(check.measured),
    copyable(column.isWindows ? "Run it again, in PowerShell" : "Run it again", rerunCommand(column, source, id)),
    html("h3", null, "On each backend"),
    elsewhere,
    check.reproducer && copyable("Reproducer, in plain torch", check.reproducer),
    html("h3", null, "Record"),
    factList([
      ["Needed for tiers", needing.join(", ")],
      ["Standing", check.baseline],
      ["In a fresh worker", check.reproduced !== null && (check.reproduced ? "went wrong again" : "did not go wrong again")],
      ["Duration", `${inWords(check.duration)} s`],
      ["Seed", String(check.seed)],
      ["Attempt", String(check.attempt)],
      ["Run", `${source.started.slice(0, 16).replace("T", " ")} UTC`],
    ]),
    copyable("Link to this check", new URL(address("check", { column: name, id }), location.href).href),
  );
}
