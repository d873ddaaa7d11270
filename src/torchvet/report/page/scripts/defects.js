// The ranked list of defects, and one defect with its script.

const MOST_DEFECTS = 300;
const MOST_CHECKS = 200;

async function drawDefects(state) {
  const { named, words } = splitQuery(state.q, columns);
  const chosen = (named.length ? named : columns).filter((column) => column.defects && (!state.column || column.name === state.column));
  const isMet = ([model, use]) => (!state.model || model === state.model) && (!state.use || use === state.use);
  const text = (defect) => plain([defect.title, defect.message, ...defect.operators, ...defect.models].join(" "));
  const found = (await Promise.all(chosen.map(defectsOf)))
    .flat()
    .filter((defect) => !state.kind || defect.kind === state.kind)
    .filter((defect) => !(state.model || state.use) || defect.cells.some(isMet))
    .filter((defect) => words.every((word) => text(defect).includes(word)));
  const kinds = Object.keys(summary.kinds);
  found.sort((one, other) => kinds.indexOf(one.kind) - kinds.indexOf(other.kind) || other.models.length - one.models.length);
  const rows = found.slice(0, MOST_DEFECTS).map((defect) => [
    kindMark(defect.kind),
    defectLink(defect),
    defect.column.title,
    html("span", { class: "said" }, [counted(defect.checks.length, "check"), defect.models.join(", ")].filter(Boolean).join("; ")),
  ]);
  const cut = found.length > rows.length ? ` The first ${rows.length} are shown.` : "";
  return {
    count: found.length ? `${counted(found.length, "defect")}, the most harmful first.${cut}` : "No defect matches.",
    content: rows.length > 0 && html("div", { class: "panel" }, table("checks", ["Kind", "Defect", "Backend", "Met by"], rows)),
  };
}

async function defectsView(state) {
  const any = (names) => [["", "All"], ...names.map((name) => [name, name])];
  const models = [...document.querySelectorAll("#models tbody th")].map((cell) => cell.textContent);
  const fields = [
    { name: "q", label: "Search", placeholder: "An operator, a backend, or words of an error" },
    { name: "column", label: "Backend", choices: [["", "All"], ...columnChoices(columns)] },
    { name: "kind", label: "Kind", choices: any(Object.keys(summary.kinds)) },
    { name: "model", label: "Model", choices: any(models) },
    { name: "use", label: "In", choices: any(["inference", "training", "mixed-precision"]) },
  ];
  const lead = html("p", { class: "lead" }, "A defect is one cause behind any number of failed checks.");
  return [heading("Defects"), lead, await filtered(state, fields, drawDefects)];
}

async function defectView({ column: name, number: wanted }) {
  const column = columnNamed(name);
  const defect = column && (await defectsOf(column))[wanted - 1];
  if (!defect) return [heading("No such defect"), notice("Choose one from ", html("a", { href: "#defects" }, "the list of defects"), ".")];
  const checks = defect.checks.slice(0, MOST_CHECKS).map((id) => html("li", null, checkLink(column, id)));
  const more = defect.checks.length - checks.length;
  return html(
    "article",
    { class: "check" },
    html("p", { class: "trail" }, html("a", { href: address("defects", { column: name }) }, `Defects of ${column.title}`)),
    heading(defect.title),
    factList([
      ["Kind", [kindMark(defect.kind), ` ${summary.kinds[defect.kind]}`]],
      ["It shows", defect.condition],
      ["Seen", defect.message],
      ["Operators", defect.operators.join(", ")],
      ["Models", defect.models.join(", ")],
      ["Workaround", defect.workaround],
    ]),
    copyable("Script, for a bug report", defect.script),
    html("h3", null, counted(defect.checks.length, "check")),
    html("ul", { class: "panel padded causes" }, checks, more > 0 && html("li", null, `and ${number(more)} more`)),
  );
}
