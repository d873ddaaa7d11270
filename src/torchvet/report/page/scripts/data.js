// The results, as data.py packs them.

const summary = JSON.parse(document.getElementById("summary").textContent);
const columns = summary.columns.map((column, place) => ({ ...column, place, counts: new Map(column.counts) }));
const outcomes = new Map(summary.outcomes.map((outcome) => [outcome.name, outcome]));
const unpacked = new Map();

// A promise of a table: for each field `values`, and `codes` that point into them where values repeat.
function block(kind, column) {
  const id = `${kind}-${column.place}`;
  if (!unpacked.has(id)) unpacked.set(id, unpack(document.getElementById(id).textContent));
  return unpacked.get(id);
}

function unpack(base64) {
  const binary = atob(base64);
  const bytes = new Uint8Array(binary.length);
  for (let place = 0; place < bytes.length; place++) bytes[place] = binary.charCodeAt(place);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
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
