// Small pieces that several views share.

const number = new Intl.NumberFormat("en").format;

function counted(count, noun) {
  return `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
}

function heading(...content) {
  return html("h2", { tabindex: -1 }, content);
}

function notice(...content) {
  return html("p", { class: "notice" }, content);
}

function mark(kind, sign, words) {
  return html("span", { class: `mark ${kind}` }, html("span", { class: "sign", "aria-hidden": "true" }, sign), " ", words);
}

function outcomeMark(outcome) {
  return mark(outcome, outcomes.get(outcome).sign, outcome);
}

function checkLink(column, id) {
  return html("a", { href: address("check", { column: column.name, id }) }, html("code", null, id));
}

function kindMark(kind) {
  return html("span", { class: `kind is-${kind}`, title: summary.kinds[kind] }, kind);
}

function defectLink({ column, number, title }) {
  return html("a", { href: address("defect", { column: column.name, number }) }, title);
}

function table(kind, headings, rows) {
  const head = html("tr", null, headings.map((text) => html("th", { scope: "col" }, text)));
  const body = rows.map((cells) => html("tr", null, cells.map((cell) => html("td", null, cell))));
  return html("table", { class: kind }, html("thead", null, head), html("tbody", null, body));
}

function scrolling(kind, label, content) {
  return html("div", { class: `scrolls ${kind}`, tabindex: 0, role: "region", "aria-label": label }, content);
}

function columnChoices(some) {
  return some.map((column) => [column.name, column.title]);
}

// Controls for `state`, and under them what `draw` makes of it. A field without `choices` is a search box.
async function filtered(state, fields, draw) {
  const status = html("p", { class: "count", role: "status" });
  const results = html("div");
  let latest = 0;

  async function update() {
    const turn = ++latest;
    results.setAttribute("aria-busy", "true");
    const { count, content } = await draw({ ...state });
    if (turn !== latest) return;
    status.textContent = count;
    refill(results, content);
    results.removeAttribute("aria-busy");
  }

  function control({ name, label, choices, placeholder }) {
    const input = (event) => {
      Object.assign(state, { [name]: event.target.value, page: "" });
      remember(state);
      update();
    };
    const value = state[name] ?? "";
    if (!choices) return html("label", null, label, html("input", { type: "search", name, value, placeholder, input }));
    // A link made for other results must not show these as if they were what it names.
    const stale = choices.some(([choice]) => choice === value) ? [] : [[value, `${value} (not in these results)`]];
    const options = [...choices, ...stale].map(([choice, text]) =>
      html("option", { value: choice, selected: choice === value }, text),
    );
    return html("label", null, label, html("select", { name, input }, options));
  }

  await update();
  return [html("div", { class: "filters" }, fields.map(control)), status, results];
}
