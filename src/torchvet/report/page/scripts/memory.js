// Memory against steps, as the leak checks recorded it.

const CURVES_A_PAGE = 60;
const SIZES = [[2 ** 30, "GB"], [2 ** 20, "MB"], [2 ** 10, "KB"], [1, "B"]];

// `measured` is free in form, so a user's own check may have put anything there.
function curvesOf(measured) {
  const isPoint = (point) => Array.isArray(point) && point.length === 2 && point.every(Number.isFinite);
  const isCurve = (curve) => Array.isArray(curve?.points) && curve.points.length > 1 && curve.points.every(isPoint);
  return Array.isArray(measured.curves) ? measured.curves.filter(isCurve) : [];
}

function unitFor(amount, curve) {
  return curve.unit === "bytes" ? (SIZES.find(([size]) => Math.abs(amount) >= size) ?? SIZES.at(-1)) : [1, ""];
}

function growth(amount, [size, name]) {
  return amount ? `${amount > 0 ? "+" : ""}${Number((amount / size).toPrecision(3))} ${name}`.trim() : "0";
}

function curveCard(curve, measured, link) {
  const [[firstStep, first], [lastStep, last]] = [curve.points[0], curve.points.at(-1)];
  const changes = curve.points.map(([, value]) => value - first);
  // On a scale of its own, the jitter of a level gauge would look like a leak.
  const least = curve.unit !== "bytes" ? 4 : curve.leaks ? 2 ** 10 : 2 ** 20;
  const high = Math.max(...changes, least);
  // A dip of a pixel or two needs no stretch of axis below zero.
  const low = Math.min(0, ...changes.filter((change) => change < -high / 50));
  const unit = unitFor(high - low, curve);
  const [steps, amounts] = [roundTicks(0, lastStep), roundTicks(low, high, unit[0])];
  const x = { title: "step", at: scale(0, steps.at(-1), PLOT.left, PLOT.right), ticks: steps, format: number };
  const y = { title: "growth", at: scale(amounts[0], amounts.at(-1), PLOT.bottom, PLOT.top), ticks: amounts, format: (tick) => growth(tick, unit) };

  const words = (amount) => growth(amount, unitFor(amount, curve));
  const rate = measured[`${curve.name}, ${curve.unit} per step`];
  const change = last === first ? "no change" : words(last - first);
  const account = `${change} from step ${number(firstStep)} to ${number(lastStep)}`;
  // A run ends as soon as its last steps are level, so growth that comes back later is not seen.
  const window = !curve.leaks && Number.isFinite(curve.window) && Math.min(curve.window, lastStep);
  const judged = window ? `for the last ${counted(window, "step")}` : "at the end";
  const band = window > 0 && [
    svg("rect", { class: "band judged", x: x.at(lastStep - window), width: x.at(lastStep) - x.at(lastStep - window), y: PLOT.top, height: PLOT.bottom - PLOT.top }),
    svg("text", { class: "note", x: x.at(lastStep), y: PLOT.top - 3, "text-anchor": "end" }, "judged level"),
  ];
  const verdict = curve.leaks
    ? mark("bad", outcomes.get("fail").sign, Number.isFinite(rate) ? `leaks ${words(rate)} a step` : "leaks")
    : last - first > least
      ? mark("doubt", "?", `grew, and was level ${judged}`)
      : mark("none", "=", "no leak found");
  const points = curve.points.map(([step], place) => `${x.at(step)},${y.at(changes[place])}`).join(" ");
  const line = svg("polyline", { class: curve.leaks ? "curve bad" : "curve", points });
  const readings = table("", ["Step", String(curve.unit)], curve.points.map((point) => point.map(number)));
  const caption = [link && [link, html("br")], verdict, html("br"), account];
  const drawing = chart(`${curve.name}: ${account}`, x, y, band, line);
  return chartCard(String(curve.name), caption, drawing, figuresOf(curve.name, readings));
}

async function memoryView(state) {
  const checked = columns.filter((column) => column.counts.has("leaks"));
  const title = heading("Memory curves");
  if (!checked.length) return [title, notice("These results hold no checks of the area leaks.")];
  state.column ||= (checked.find((column) => column.counts.get("leaks").fail) ?? checked[0]).name;
  const fields = [
    { name: "column", label: "Backend", choices: columnChoices(checked) },
    { name: "show", label: "Gauges", choices: [["", "Of every check"], ["leaks", "Only those that leak"]] },
  ];
  const lead = "Growth since the first reading. A cache levels off; a leak does not. The shaded steps were judged level. Open a check for all its gauges.";
  return [title, html("p", { class: "lead" }, lead), await filtered(state, fields, drawCurves)];
}

async function drawCurves(state) {
  const column = columnNamed(state.column);
  if (!column) return { count: "No such backend." };
  const checks = await block("checks", column);
  const found = [];
  const without = [];
  for (const row of checks.area.codes.keys()) {
    if (valueAt(checks.area, row) !== "leaks") continue;
    const { measured } = await detailsOf(column, row);
    const all = curvesOf(measured);
    const leaking = all.filter((curve) => curve.leaks);
    if (!all.length) without.push(valueAt(checks.outcome, row));
    const chosen = leaking.length || state.show ? leaking : all.slice(0, 1);
    found.push(...chosen.map((curve) => ({ curve, measured, id: valueAt(checks.id, row) })));
  }
  const planned = Object.values(column.counts.get("leaks") ?? {}).reduce((sum, count) => sum + count, 0);
  const recorded = checks.area.codes.filter((_, row) => valueAt(checks.area, row) === "leaks").length;
  for (let left = planned - recorded; left > 0; left--) without.push("notrun");
  found.sort((one, other) => Boolean(other.curve.leaks) - Boolean(one.curve.leaks));
  const cards = found.slice(0, CURVES_A_PAGE).map(({ curve, measured, id }) => curveCard(curve, measured, checkLink(column, id)));
  const tally = [...new Set(without)].map((outcome) => `${without.filter((one) => one === outcome).length} ${outcome}`);
  const list = html("a", { href: address("checks", { column: column.name, area: "leaks" }) }, "See all leak checks");
  const leaks = found.filter(({ curve }) => curve.leaks).length;
  return {
    count: `${counted(found.length, "curve")}, ${number(leaks)} leaking${found.length > cards.length ? `; the first ${cards.length} are shown` : ""}.`,
    content: [
      without.length > 0 && notice(`Checks that recorded no curve: ${tally.join(", ")}. `, list),
      html("div", { class: "charts" }, cards),
    ],
  };
}
