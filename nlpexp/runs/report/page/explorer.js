// The wrong rows and their filters. A match is [expected, found, error, where expected, where found].

const ROWS_AT_ONCE = 25;

// A table that grows on request.
function pagedTable(headings, widths, rows, cellsOf) {
  const table = textTable(headings, widths, []), body = table.tBodies[0], more = element("button");
  const grow = () => {
    const start = body.rows.length, added = textTable(headings, widths, rows.slice(start, start + ROWS_AT_ONCE).map(cellsOf));
    body.append(...added.tBodies[0].rows);
    more.textContent = `Show more (${(rows.length - body.rows.length).toLocaleString("en")} left)`;
    more.hidden = body.rows.length === rows.length;
    return body.rows[start];
  };
  more.onclick = () => Object.assign(grow(), { tabIndex: -1 }).focus({ preventScroll: true });
  grow();
  return rows.length ? [table, element("p", {}, more)] : [];
}

const placeOf = row => small(row.place ? element("bdi", { title: row.place }, row.place.split(/[\\/]/).pop()) : `id ${row.id}`);
const plain = words => (words ? text(words) : nothing("Nothing"));
const answers = (view, expected, found) => (
  view === "texts" ? differences(expected, found) : [expected, found].map(one => (one ? element("bdi", {}, one) : nothing("Nothing")))
);

function spansOf(row, side) {
  const length = [...row.text].length, placed = row.matches.filter(match => match[3 + side]);
  // A span that covers several of the reference has a part in each of their errors.
  const matches = [...new Map(placed.map(match => [String([match[side], match[3 + side]]), match])).values()];
  const marks = matches.filter(match => match[3 + side][0] < length).map(match => {
    const mark = labelMark(...match[3 + side], match[side], [match[side], match[2]].filter(Boolean).join(" · "));
    mark.look.className = match[2] || match[0] === null ? "wrong" : "";
    return mark;
  });
  const rest = matches.length - marks.length;
  return [...markedText(row.text, marks), rest ? small(`The text goes on, with ${count(rest, "more span")}.`) : null];
}

function errorTable(view, rows) {
  if (view === "spans") {
    return pagedTable(["Expected", "Found", "Place"], ["auto", "auto", "9rem"], rows, row => [spansOf(row, 0), spansOf(row, 1), placeOf(row)]);
  }
  const isShown = [true, rows.some(row => row.expected), true, true], shown = cells => cells.filter((_, index) => isShown[index]);
  const widths = view === "texts" ? ["24%", "auto", "auto", "9rem"] : ["48%", "auto", "auto", "9rem"];
  return pagedTable(shown(["Input", "Expected", "Found", "Place"]), shown(widths), rows, row => {
    const [expected, found] = answers(view, row.expected, row.found), words = row.explanation;
    return shown([
      words ? [...weighedText(row.text, words), heaviestWords(words)] : text(row.text),
      expected,
      [found, row.confidence == null ? null : small(`${percent(row.confidence)} sure`)],
      placeOf(row),
    ]);
  });
}

function explore(section, { view, rows, cells, slices }) {
  const root = section.querySelector(".explorer"), part = selector => root.querySelector(selector);
  const [query, label, kind, slice] = ["query", "label", "kind", "slice"].map(name => part(`[name=${name}]`));
  const status = part("[role=status]"), kindsOf = row => (row.matches ?? []).map(match => match[2]).filter(Boolean);
  let cell = "";

  function offer(select, options) {
    select.append(new Option("Any", ""), ...options.map(([name, value]) => new Option(name, value)));
    select.parentNode.hidden = !options.length;
  }

  function fits(row) {
    const words = query.value.trim().toLowerCase();
    return (!cell || row.cells.some(one => JSON.stringify(one) === cell))
      && (!label.value || row.cells.some(one => one.includes(label.value)))
      && (!kind.value || kindsOf(row).includes(kind.value))
      && (!slice.value || isIn(row, Number(slice.value)))
      && (!words || [row.text, row.expected, row.found, row.place ?? ""].some(one => one.toLowerCase().includes(words)));
  }

  const isIn = (row, number) => row.slices.includes(number) || row.cells.some(one => one[0] === slices[number].label);

  function show() {
    const found = rows.filter(fits), isFiltered = Boolean(cell || query.value || label.value || kind.value || slice.value);
    const [expected, taken] = cell ? JSON.parse(cell) : [];
    status.replaceChildren(
      isFiltered ? `${found.length.toLocaleString("en")} of the ${count(rows.length, "row")} on this page` : count(rows.length, "row"),
      ...(cell ? [": ", element("bdi", {}, expected), " taken for ", element("bdi", {}, taken)] : []),
    );
    part(".clear").hidden = !isFiltered;
    part(".rows").replaceChildren(...errorTable(view, found));
    for (const button of root.querySelectorAll(".confusion button")) button.ariaPressed = button.value === cell;
  }

  function showConfusion() {
    if (cells.length) part(".confusion").replaceChildren(...confusionTable(cells, label.value, value => showOnly({ cell: value })));
  }

  function showOnly(wanted) {
    const hadLabel = label.value;
    query.value = label.value = kind.value = "";
    [cell, slice.value] = [wanted.cell ?? "", wanted.slice ?? ""];
    if (hadLabel) showConfusion();
    show();
    status.focus();
  }

  const distinct = names => [...new Set(names)].sort(byName).map(name => [name, name]);
  offer(label, distinct(rows.flatMap(row => row.cells.flat())));
  offer(kind, distinct(rows.flatMap(kindsOf)));
  offer(slice, slices.map((one, number) => [one.name, number]));
  query.oninput = kind.onchange = slice.onchange = show;
  label.onchange = () => {
    cell = "";
    showConfusion();
    show();
  };
  part(".clear").onclick = () => showOnly({});
  for (const button of section.querySelectorAll("[data-slice]")) button.onclick = () => showOnly({ slice: button.dataset.slice });
  showConfusion();
  show();
}
