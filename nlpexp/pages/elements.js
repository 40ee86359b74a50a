// Strings become text nodes, so nothing that a user or a model wrote is read as HTML.

const $ = id => document.getElementById(id);
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const percent = share => `${(100 * share).toFixed(1)}%`;

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat().filter(child => child != null));
  return node;
}

const small = (...children) => element("small", {}, ...children);
const nothing = words => element("em", {}, words);
const text = (...children) => element("span", { className: "text", dir: "auto" }, ...children);

function textTable(headings, widths, rows) {
  const head = headings.map((heading, index) => element("th", { style: `width: ${widths[index] ?? "auto"}` }, heading));
  const body = rows.map(cells => element("tr", {}, cells.map((cell, index) => {
    const node = element("td", {}, cell);
    node.dataset.heading = headings[index];
    return node;
  })));
  return element("table", { className: "texts" }, element("thead", {}, element("tr", {}, head)), element("tbody", {}, body));
}

const hueOf = name => [...name].reduce((sum, char) => (sum * 31 + char.codePointAt(0)) % 360, 7);

// A mark has `start` and `end`, and may have a `note` to show and `look`, the properties of its element.
// One that overlaps another gets the text again.
function markedText(whole, marks) {
  const characters = [...whole], layers = [{ node: text(), at: 0 }];  // offsets count characters, not UTF-16 units
  const part = (start, end) => characters.slice(start, end).join("");
  for (const { start, end, note, look } of [...marks].sort((a, b) => a.start - b.start || b.end - a.end)) {
    if (!layers.some(layer => layer.at <= start)) layers.push({ node: text(), at: 0 });
    const layer = layers.find(layer => layer.at <= start);
    layer.node.append(part(layer.at, start), element("mark", look, part(start, end), note ? small(note) : null));
    layer.at = end;
  }
  for (const { node, at } of layers) node.append(part(at));
  return layers.map(layer => layer.node);
}

const labelMark = (start, end, label, note = label) => ({ start, end, note, look: { style: `--hue: ${hueOf(label)}` } });

// The words of an explanation, of which the heaviest comes first and is marked most strongly.
function weighedText(whole, words, heaviest = words[0]?.weight) {
  return markedText(whole, words.map(({ start, end, weight }) => {
    const style = `--share: ${Math.round(100 * weight / heaviest)}%`;
    return { start, end, look: { className: "weighed", title: `Weight ${weight}`, style } };
  }));
}

const heaviestWords = words => small(
  words.length ? "Weighed most: " : "No single word weighs for this answer.",
  words.slice(0, 3).flatMap(({ word }, index) => [index ? ", " : "", element("bdi", {}, word)]),
);

// A button with `data-copy` copies the text of the element that it names, or selects it where a page may not copy.
document.addEventListener("click", async ({ target }) => {
  if (!target.dataset?.copy) return;
  const source = $(target.dataset.copy);
  getSelection().selectAllChildren(source);
  const copied = await navigator.clipboard?.writeText(source.textContent).then(() => true, () => false);
  target.textContent = copied ? "Copied" : "Selected";
  setTimeout(() => { target.textContent = "Copy"; }, 1500);
});
