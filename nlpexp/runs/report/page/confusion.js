// The confusion table. A cell is [expected, found, count].

const LABELS_IN_TABLE = 15;

// The names on one side of the cells, those with the most errors first.
function mostConfused(cells, side) {
  const errors = new Map();
  for (const cell of cells) errors.set(cell[side], (errors.get(cell[side]) ?? 0) + (cell[0] === cell[1] ? 0 : cell[2]));
  return [...errors.keys()].sort((a, b) => errors.get(b) - errors.get(a));
}

const byName = (a, b) => a.startsWith("(") - b.startsWith("(") || a.localeCompare(b, undefined, { numeric: true });

// Of many labels it shows the most confused, or those that meet `label`.
function confusionTable(all, label, choose) {
  const isLarge = [0, 1].some(side => mostConfused(all, side).length > LABELS_IN_TABLE);
  const cells = isLarge && label ? all.filter(cell => cell[0] === label || cell[1] === label) : all;
  const rows = mostConfused(cells, 0).slice(0, LABELS_IN_TABLE).sort(byName);
  const columns = mostConfused(cells.filter(cell => rows.includes(cell[0])), 1).slice(0, LABELS_IN_TABLE).sort(byName);
  const counts = new Map(all.map(([expected, found, number]) => [JSON.stringify([expected, found]), number]));
  const most = Math.max(...cells.map(cell => (cell[0] === cell[1] ? 1 : cell[2])));
  const heading = (name, scope) => element("th", { scope }, element("bdi", { className: "name" }, name));

  function content(expected, found) {
    const value = JSON.stringify([expected, found]), number = counts.get(value)?.toLocaleString("en");
    if (!number || expected === found) return number ?? "";
    const style = `--share: ${Math.round(25 + 75 * counts.get(value) / most)}%`;
    return element("button", { value, style, ariaLabel: `${expected} taken for ${found}: ${number}`, onclick: () => choose(value) }, number);
  }

  const table = element(
    "table", { className: "grid" },
    element("thead", {}, element("tr", {}, element("td", {}, "Expected ↓ Found →"), columns.map(name => heading(name, "col")))),
    element("tbody", {}, rows.map(row => element("tr", {}, heading(row, "row"), columns.map(column => element("td", {}, content(row, column)))))),
  );
  const rest = isLarge ? ` Only the ${LABELS_IN_TABLE} most confused labels are shown; choose a label for its own.` : "";
  return [element("div", { className: "wide" }, table), element("p", { className: "aside" }, `Choose a cell to see its rows.${rest}`)];
}
