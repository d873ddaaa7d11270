// Axes and a grid, for the charts of speed and of memory.

const PLOT = { width: 360, height: 210, left: 68, right: 346, top: 14, bottom: 172 };

function scale(low, high, from, to, shape = (value) => value) {
  return (value) => from + ((shape(value) - shape(low)) / (shape(high) - shape(low))) * (to - from);
}

// About four round values, the first at or below `low` and the last at or above `high`.
function roundTicks(low, high, unit = 1) {
  const rough = Math.max((high - low) / unit / 4, unit === 1 ? 1 : 0);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = unit * power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.floor(low / step);
  const count = Math.max(1, Math.ceil(high / step) - first) + 1;
  return Array.from({ length: count }, (_, place) => (first + place) * step);
}

// An axis is { title, at: value to place, ticks, format }.
function chart(description, x, y, ...content) {
  const { width, height, left, right, top, bottom } = PLOT;
  return svg(
    "svg",
    { class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": description },
    y.ticks.map((tick) => [
      svg("line", { class: "grid", x1: left, x2: right, y1: y.at(tick), y2: y.at(tick) }),
      svg("text", { x: left - 6, y: y.at(tick) + 4, "text-anchor": "end" }, y.format(tick)),
    ]),
    x.ticks.map((tick) => svg("text", { x: x.at(tick), y: bottom + 16, "text-anchor": "middle" }, x.format(tick))),
    svg("text", { x: (left + right) / 2, y: height - 4, "text-anchor": "middle" }, x.title),
    svg("text", { class: "y-title", transform: `translate(8 ${(top + bottom) / 2}) rotate(-90)`, "text-anchor": "middle" }, y.title),
    content,
  );
}

function chartCard(title, caption, ...content) {
  const words = html("figcaption", null, html("h4", null, title), html("p", null, caption));
  return html("figure", { class: "panel padded" }, words, content);
}

function figuresOf(title, ...content) {
  return html("details", null, html("summary", null, "Figures"), scrolling("", `Figures of ${title}`, content));
}
