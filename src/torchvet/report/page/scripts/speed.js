// Speed-up against size, on logarithmic axes.

const MOST_SIZE_LABELS = 7;
const VERDICTS = {
  faster: { tone: "good", sign: "▲", shape: "m0 -6l6 11h-12z" },
  slower: { tone: "bad", sign: "▼", shape: "m0 6l6 -11h-12z" },
  inconclusive: { tone: "none", sign: "○", shape: "m-4 0a4 4 0 1 0 8 0a4 4 0 1 0 -8 0" },
};

function speedAxes(rungs, timed) {
  const sizes = rungs.map((rung) => rung.size);
  const every = Math.ceil(sizes.length / MOST_SIZE_LABELS);
  const level = (size) => Math.log(Math.max(size, 0.5));
  const x = {
    title: "size",
    at: scale(Math.max(sizes[0], 1) / 1.3, Math.max(sizes.at(-1), 1) * 1.3, PLOT.left, PLOT.right, level),
    ticks: sizes.filter((_, place) => place % every === 0),
    format: number,
  };
  const low = Math.min(0.5, ...timed.map((rung) => rung.low)) / 1.2;
  const high = Math.max(2, ...timed.map((rung) => rung.high)) * 1.2;
  const decades = Math.log10(high / low);
  const ticks = [];
  for (let power = Math.floor(Math.log10(low)); 10 ** power <= high; power++) {
    if (power % Math.ceil(decades / 8) === 0) ticks.push(...(decades < 3 ? [1, 2, 5] : [1]).map((digit) => digit * 10 ** power));
  }
  const y = {
    title: "speed, as a multiple of the CPU's",
    at: scale(low, high, PLOT.bottom, PLOT.top, Math.log),
    ticks: ticks.filter((tick) => tick >= low && tick <= high),
    format: (tick) => `${Number(tick.toPrecision(1))}×`,
  };
  return [x, y];
}

function speedChart(ladder, timed) {
  const [x, y] = speedAxes(ladder.rungs, timed);
  const through = (rungs, field) => rungs.map((rung) => `${x.at(rung.size)},${y.at(rung[field])}`).join(" ");
  const tip = (rung) => svg("title", null, `Size ${rung.size}: ${rung.words}`);

  function point(rung) {
    const { tone, shape } = VERDICTS[rung.verdict] ?? VERDICTS.inconclusive;
    const [place, low, high] = [x.at(rung.size), y.at(rung.low), y.at(rung.high)];
    return [
      svg("path", { class: "interval", d: `M${place - 3} ${low}h6m-3 0V${high}m-3 0h6`, fill: "none" }),
      svg("path", { class: `point ${tone}`, d: `M${place} ${y.at(rung.speedup)}${shape}` }, tip(rung)),
    ];
  }

  function failure(rung) {
    const place = { x: x.at(rung.size), y: PLOT.bottom - 4, "text-anchor": "middle" };
    return svg("text", { class: "note bad", ...place }, `${outcomes.get("fail").sign} ${rung.verdict}`, tip(rung));
  }

  function crossover(size) {
    const place = x.at(size);
    const [shift, anchor] = place > (PLOT.left + PLOT.right) / 2 ? [-5, "end"] : [5, "start"];
    return [
      svg("line", { class: "crossover", x1: place, x2: place, y1: PLOT.top - 10, y2: PLOT.bottom }),
      svg("text", { class: "note good", x: place + shift, y: PLOT.top - 2, "text-anchor": anchor }, `crossover: size ${number(size)}`),
    ];
  }

  return chart(
    `${ladder.name}: ${ladder.summary}`,
    x,
    y,
    svg("polygon", { class: "band", points: `${through(timed, "high")} ${through(timed.toReversed(), "low")}` }),
    svg("line", { class: "reference", x1: PLOT.left, x2: PLOT.right, y1: y.at(1), y2: y.at(1) }),
    svg("text", { class: "note", x: PLOT.left + 2, y: y.at(1) - 4 }, "CPU"),
    ladder.crossover !== null && crossover(ladder.crossover),
    svg("polyline", { class: "curve", points: through(timed, "speedup") }),
    ladder.rungs.map((rung) => (rung.speedup ? point(rung) : failure(rung))),
  );
}

function sizesInWords(rungs) {
  if (!rungs[0].meaning) return "The size is the number that this workload was built with.";
  return [...new Set([rungs[0], rungs.at(-1)])].map((rung) => `Size ${number(rung.size)} is ${rung.meaning}.`).join(" ");
}

function ladderCard(ladder, title) {
  const timed = ladder.rungs.filter((rung) => rung.speedup);
  const headings = ["Size", "Against the CPU", "CPU step", "Device step", "Device rate", "Cold start", "Paid back"];
  const rows = timed.map((rung) => [rung.size, rung.words, rung.cpuStep, rung.deviceStep, rung.rate, rung.coldStart, rung.payback]);
  return chartCard(
    title,
    ladder.summary,
    timed.length > 0 && speedChart(ladder, timed),
    html("p", { class: "sizes" }, sizesInWords(ladder.rungs)),
    ladder.stopped && html("p", null, `Stopped: ${ladder.stopped}.`),
    ladder.fallbacks.length > 0 && html("p", null, `Fell back to the CPU: ${ladder.fallbacks.join(", ")}`),
    timed.length > 0 && figuresOf(ladder.name, table("", headings, rows)),
    ladder.rungs
      .filter((rung) => rung.message)
      .map((rung) =>
        html("details", { open: !timed.length }, html("summary", null, `Size ${rung.size}: ${rung.verdict}`), html("pre", null, rung.message)),
      ),
  );
}

async function speedView(state) {
  const timed = columns.filter((column) => column.ladders.length);
  const title = heading("Speed against the CPU");
  if (!timed.length) return [title, notice("These results hold no benchmarks. They come from torchvet bench.")];
  const names = [...new Set(timed.flatMap((column) => column.ladders.map((ladder) => ladder.name)))];
  const fields = [
    { name: "column", label: "Backend", choices: [["", "All"], ...columnChoices(timed)] },
    { name: "workload", label: "Workload", choices: [["", "All"], ...names.map((name) => [name, name])] },
  ];

  function draw({ column: name, workload }) {
    const groups = timed
      .filter((column) => !name || column.name === name)
      .map((column) => [column, column.ladders.filter((ladder) => !workload || ladder.name === workload)])
      .filter(([, ladders]) => ladders.length);
    const section = (words, cards) => [html("h3", null, words), html("div", { class: "charts" }, cards)];
    return {
      count: `${counted(groups.flatMap(([, ladders]) => ladders).length, "chart")}.`,
      // One workload's ladders stand side by side, so that backends can be compared.
      content: workload
        ? section(workload, groups.map(([column, [ladder]]) => ladderCard(ladder, column.title)))
        : groups.map(([column, ladders]) => section(column.title, ladders.map((ladder) => ladderCard(ladder, ladder.name)))),
    };
  }

  const key = Object.entries(VERDICTS).map(([verdict, { tone, sign }]) => [" ", mark(tone, sign, verdict)]);
  const lead =
    "The CPU's time over the device's, with its interval. The size multiplies a real model's batch, and a small " +
    "model's width too. The crossover is the first size that is clearly faster.";
  return [title, html("p", { class: "lead" }, lead, key), await filtered(state, fields, draw)];
}
