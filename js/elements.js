// Concept names come from workflows and files, so they only ever become text nodes. Nothing here parses markup.

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = `erasure-${className}`;
  made.append(...children.flat(Infinity).filter(Boolean));
  return made;
}

export const line = (...children) => element("div", "line", ...children);
export const faint = (text) => Object.assign(element("span", "faint", text), { title: text });
export const name = (text) => Object.assign(element("span", "name", text), { title: text });
export const heading = (text) => element("div", "heading", text);
export const mark = (good, text) => element("span", good ? "good" : "bad", text);

export function swatch(colour) {
  const made = element("span", "swatch");
  made.style.background = colour;
  return made;
}

export function meter(share, className, threshold) {
  const [fill, tick] = [element("div", className), threshold === undefined ? null : element("div", "tick")];
  fill.style.width = `${100 * Math.min(Math.max(share, 0), 1)}%`;
  if (tick) tick.style.left = `${100 * threshold}%`;
  return element("div", "meter", fill, tick);
}

// At most `most` of the items, drawn by `draw`, and a count of the rest.
export function some(items, most, draw, total = items.length) {
  return [items.slice(0, most).map(draw), total > most && line(faint(`and ${total - most} more`))];
}

const CURVE_COLOURS = ["#e8833a", "#3f9bdc"];

function svg(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [key, value] of Object.entries(attributes)) made.setAttribute(key, value);
  return made;
}

// Each curve fills the height, since the losses have different units.
export function curves(losses) {
  const entries = Object.entries(losses ?? {}).filter(([, values]) => values.length > 1);
  if (!entries.length) return null;
  const chart = svg("svg", { viewBox: "0 -2 100 104", preserveAspectRatio: "none", class: "erasure-chart" });
  const legend = entries.map(([loss, values], index) => {
    const [low, high, stroke] = [Math.min(0, ...values), Math.max(...values), CURVE_COLOURS[index % 2]];
    const height = (value) => 100 - (100 * (value - low)) / (high - low || 1);
    const points = values.map((value, step) => `${(100 * step) / (values.length - 1)},${height(value)}`).join(" ");
    chart.append(svg("polyline", { points, stroke }));
    return [swatch(stroke), faint(`${loss} ${values.at(-1).toPrecision(2)}`)];
  });
  return [chart, line(legend)];
}
