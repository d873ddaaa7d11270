// The results, as data.py packs them.

const summary = JSON.parse(document.getElementById("summary").textContent);
const columns = summary.columns.map((column, place) => ({ ...column, place, counts: new Map(column.counts) }));
const outcomes = new Map(summary.outcomes.map((outcome) => [outcome.name, outcome]));
const unpacked = new Map();

// A promise of a table: for each field `values`, and `codes` that point into them where values repeat.
function block(kind, column) {
  const id = `${kind}-${column.place}`;
  if (!unpacked.has(id)) unpacked.set(id, textOnceLoaded(id).then(unpack));
  return unpacked.get(id);
}

async function textOnceLoaded(id) {
  while (document.readyState === "loading" && !document.getElementById(id)?.nextSibling) {
    await new Promise((resume) => setTimeout(resume, 15));
  }
  return document.getElementById(id).textContent;
}

function unpack(base64) {
  const bytes = Uint8Array.fromBase64?.(base64) ?? Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"))).json();
}

// What a list does not show of a check.
async function detailsOf(column, row) {
  return rowAt(await block(`details-${Math.floor(row / summary.detailsABlock)}`, column), row % summary.detailsABlock);
}

function valueAt(field, row) {
  return field.codes ? field.values[field.codes[row]] : field[row];
}

function rowAt(table, row) {
  return Object.fromEntries(Object.entries(table).map(([name, field]) => [name, valueAt(field, row)]));
}

// -1 if the column has no record of the check.
function rowOf(checks, id) {
  return checks.id.codes.indexOf(checks.id.values.indexOf(id));
}

function columnNamed(name) {
  return columns.find((column) => column.name === name);
}

function wentWrong(outcome) {
  return summary.wentWrong.includes(outcome);
}

// The worst first.
async function defectsOf(column) {
  return (await block("defects", column)).list.map((defect, place) => ({ ...defect, column, number: place + 1 }));
}
