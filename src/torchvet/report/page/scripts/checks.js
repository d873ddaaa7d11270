// The list of checks, with its search and filters.

const CHECKS_A_PAGE = 100;
const STANDINGS = ["regressed", "flaky", "improved", "new", "expected"];
const SEARCHED = ["id", "promise", "message"];
const lowered = new WeakMap();

function outcomeIsWanted(outcome, wanted) {
  if (wanted === "wrong") return wentWrong(outcome);
  return wanted === "nopass" ? outcome !== "pass" : !wanted || outcome === wanted;
}

// Texts repeat, so each is tested once and rows look the answer up.
function rowTest(field, test, values = field.values) {
  const answers = values.map(test);
  return (row) => answers[field.codes[row]];
}

function wordTest(checks, word) {
  const tests = SEARCHED.map((name) => {
    const field = checks[name];
    if (!lowered.has(field)) lowered.set(field, field.values.map(plain));
    return rowTest(field, (text) => text.includes(word), lowered.get(field));
  });
  return (row) => tests.some((test) => test(row));
}

function rowTests(checks, state, members, words) {
  return [
    state.area && rowTest(checks.area, (area) => area === state.area),
    state.outcome && rowTest(checks.outcome, (outcome) => outcomeIsWanted(outcome, state.outcome)),
    state.baseline && rowTest(checks.baseline, (standing) => standing === state.baseline),
    members && rowTest(checks.id, (id) => members.has(id)),
    ...words.map((word) => wordTest(checks, word)),
  ].filter(Boolean);
}

// What has no record cannot be listed, and must not pass for nothing being wrong.
function gapNotice(column, checks, state, members) {
  if (["unavailable", "broken", "wrong", "no results"].includes(column.state)) {
    return notice(`${column.title}: ${column.state}. ${column.reason.split("\n")[0]}`);
  }
  if (!outcomeIsWanted("notrun", state.outcome)) return null;
  if (members) {
    const absent = members.size - checks.id.values.filter((id) => members.has(id)).length;
    return absent > 0 && notice(`${column.title}: ${absent} of the tier's ${members.size} checks did not run.`);
  }
  const areas = [...column.counts].filter(([area]) => !state.area || area === state.area);
  const planned = areas.flatMap(([, counts]) => Object.values(counts)).reduce((sum, count) => sum + count, 0);
  const isInArea = rowTest(checks.area, (area) => !state.area || area === state.area);
  const absent = planned - checks.area.codes.filter((_, row) => isInArea(row)).length;
  return absent > 0 && notice(`${column.title}: ${number(absent)} planned checks left no record, and count as notrun.`);
}

function standingFlag(standing) {
  return standing && standing !== "expected" && [" ", html("span", { class: "flag" }, standing)];
}

function listRow({ column, checks, row }) {
  const check = rowAt(checks, row);
  return [
    [outcomeMark(check.outcome), standingFlag(check.baseline)],
    checkLink(column, check.id),
    column.title,
    html("span", { class: "said" }, check.message.split("\n", 1)[0].slice(0, 400) || check.promise),
  ];
}

async function drawChecks(state) {
  const { named, words } = splitQuery(state.q, columns);
  const chosen = (named.length ? named : columns).filter((column) => !state.column || column.name === state.column);
  const tier = summary.tiers.find(({ name }) => name === state.tier);
  const members = state.tier && new Set(tier?.members);
  const tables = await Promise.all(chosen.map((column) => block("checks", column)));
  // By outcome, the worst first; then by column. Only the rows of one page become objects.
  const groups = [...outcomes.keys()].map((outcome) => chosen.map((column, place) => ({ outcome, column, checks: tables[place], rows: [] })));
  tables.forEach((checks, place) => {
    const tests = rowTests(checks, state, members, words);
    const lists = checks.outcome.values.map((name) => groups.find(([{ outcome }]) => outcome === name)[place].rows);
    checks.outcome.codes.forEach((code, row) => tests.every((test) => test(row)) && lists[code].push(row));
  });
  const total = groups.flat().reduce((sum, { rows }) => sum + rows.length, 0);
  const pages = Math.max(1, Math.ceil(total / CHECKS_A_PAGE));
  const page = Math.min(pages, Math.max(1, parseInt(state.page, 10) || 1));
  const first = (page - 1) * CHECKS_A_PAGE;
  const shown = [];
  let passed = 0;
  for (const group of groups.flat()) {
    const rows = group.rows.slice(Math.max(0, first - passed), Math.max(0, first + CHECKS_A_PAGE - passed));
    shown.push(...rows.map((row) => listRow({ ...group, row })));
    passed += group.rows.length;
  }
  const turn = (to, text) => to >= 1 && to <= pages && html("a", { href: address("checks", { ...state, page: to }) }, text);
  const pager = [turn(page - 1, "‹ Previous"), html("span", null, `Page ${number(page)} of ${number(pages)}`), turn(page + 1, "Next ›")];
  return {
    count: total ? `${counted(total, "result")}, the worst first.` : "No result matches.",
    content: [
      chosen.map((column, place) => (state.column || column.counts.size > 0) && gapNotice(column, tables[place], state, members)),
      total > 0 && html("div", { class: "panel" }, table("checks", ["Outcome", "Check", "Backend", "What happened, or was promised"], shown)),
      pages > 1 && html("div", { class: "pager" }, pager),
    ],
  };
}

async function checksView(state) {
  const any = (names) => [["", "All"], ...names.map((name) => [name, name])];
  const fields = [
    { name: "q", label: "Search", placeholder: "An operator, a backend, or words of a message" },
    { name: "column", label: "Backend", choices: [["", "All"], ...columnChoices(columns)] },
    { name: "area", label: "Area", choices: any(summary.areas) },
    { name: "outcome", label: "Outcome", choices: any([...outcomes.keys()]).toSpliced(1, 0, ["wrong", "Went wrong"], ["nopass", "Did not pass"]) },
    { name: "tier", label: "Needed for tier", choices: any(summary.tiers.map(({ name }) => name)) },
    { name: "baseline", label: "Standing", choices: any(STANDINGS) },
  ];
  return [heading("Checks"), await filtered(state, fields, drawChecks)];
}
