// People type an operator's name in many ways: layer_norm, LayerNorm, F.layer_norm, nn.LayerNorm().

const SHORT_NAMES = new Map([
  ["sdpa", "scaleddotproductattention"],
  ["mha", "multiheadattention"],
  ["bce", "binarycrossentropy"],
]);

function plain(text) {
  return text.toLowerCase().replaceAll("_", "");
}

function searchWords(query = "") {
  const prefix = /^(aten::|(torch\.)?(ops\.aten\.|nn\.functional\.|nn\.|tensor\.|f\.)|torch\.)(?=.)/;
  const words = plain(query).split(/\s+/).filter(Boolean);
  // A layer's class has a rank, as in BatchNorm2d, and its function has none.
  const bare = (word) => word.replace(prefix, "").replace(/(?<=.)\(\)$/, "").replace(/(?<=norm)\dd$/, "");
  return words.map((word) => SHORT_NAMES.get(bare(word)) ?? bare(word));
}

function namesColumn(word, column) {
  return [column.name, column.title.split(" ")[0]].map(plain).includes(word);
}

// The words that name a backend choose among these columns. The others are looked for.
function splitQuery(query, among) {
  const words = searchWords(query);
  const named = among.filter((column) => words.some((word) => namesColumn(word, column)));
  return { named, words: words.filter((word) => !named.some((column) => namesColumn(word, column))) };
}
