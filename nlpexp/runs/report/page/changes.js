// The examples on which a system does better or worse than the first.

function changeTable(view, { system, runs, base, base_runs, count: total, rows }) {
  const given = (row, words, times, of) => [answers(view, row.expected, words)[1], of > 1 ? small(`in ${times} of ${of} runs`) : null];
  const cellsOf = row => [
    [text(row.text), placeOf(row)], plain(row.expected), given(row, row.baseline, row.baseline_runs, base_runs), given(row, row.found, row.runs, runs),
  ];
  const rest = `This page holds the ${rows.length} largest changes, and leaves out ${(total - rows.length).toLocaleString("en")}.`;
  return [
    ...(total > rows.length ? [element("p", { className: "aside" }, rest)] : []),
    ...pagedTable(["Input", "Expected", base, system], ["40%"], rows, cellsOf),
  ];
}
