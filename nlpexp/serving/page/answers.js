// From predictions to tables. A row is drawn by what it holds, so a task of the user's own needs nothing here.

const ROWS_SHOWN = 300, CHANCES_SHOWN = 3, DECIMALS = /^-?\d+(\.\d+)?$/;

const answer = words => element("span", { className: "answer text", dir: "auto" }, String(words));
const listed = items => items.flatMap((item, index) => [index ? ", " : "", element("bdi", {}, String(item))]);

function chances(row) {
  const chosen = [row.label].flat().length;
  const best = Object.entries(row.probabilities).sort((a, b) => b[1] - a[1]).slice(0, Math.max(CHANCES_SHOWN, chosen + 1));
  return element("div", { className: "chances" }, best.flatMap(([label, value]) => [
    element("bdi", {}, label), element("meter", { value, ariaLabel: label }), element("span", {}, percent(value)),
  ]));
}

function labelAnswer(row) {
  if (row.label === null) return nothing("No label is confident enough.");
  if (!Array.isArray(row.label)) return answer(row.label);
  return row.label.length ? element("span", { className: "answer" }, listed(row.label)) : nothing("None of the labels");
}

function classified(row, plain) {
  const words = row.explanation, fields = ["text", "text_pair"].filter(field => row[field]);
  const weighed = field => weighedText(row[field], words.filter(word => word.field === field), words[0]?.weight);
  return {
    Text: words ? [...fields.flatMap(weighed), heaviestWords(words)] : plain,
    Answer: [labelAnswer(row), row.probabilities ? chances(row) : null],
  };
}

function withSpans(row, spans, found) {
  return { Text: markedText(row.text, spans.map(({ start, end, type }) => labelMark(start, end, type))), Found: found };
}

function tagged(row) {
  let at = 0;
  const marks = row.tokens.map((token, index) => labelMark(at, (at += [...token].length + 1) - 1, row.tags[index]));
  return { Text: markedText(row.tokens.join(" "), marks) };
}

// The cells of a prediction, by their headings.
function cellsOf(item) {
  const { row } = item, plain = textsOf(item).map(part => text(part));
  if (row.entities) {
    const found = row.entities.map(one => small(listed([one.text, one.type, percent(one.confidence)])));
    return withSpans(row, row.entities, found.length ? found : nothing("Nothing"));
  }
  if (row.mentions) {
    const guesses = row.mentions.flatMap(one => one.neighbours.map(guess => small(listed([one.text]), `, ${guess.relation}: `, listed(guess.entities))));
    return withSpans(row, row.mentions, row.mentions.length ? guesses : nothing("Nothing"));
  }
  if (row.tokens) return tagged(row);
  if ("label" in row) return classified(row, plain);
  if ("category" in row) {
    return { Text: plain, Category: row.category ? answer(row.category) : nothing("None"), Tags: row.tags.length ? listed(row.tags) : nothing("None") };
  }
  if (item.file) return { Transcript: row.text.trim() ? text(row.text) : nothing("No speech was found.") };
  if (row.finished !== undefined) {
    const written = row.text ? text(row.text) : nothing("Nothing");
    return { Text: plain, Answer: [written, row.finished ? null : small("Cut off at the limit of its length.")] };
  }
  if (row.sums) return { Text: plain, "Hidden tokens guessed": row.sums.token_accuracy.join(" of ") };
  return { Text: plain, Answer: text(row.text ?? JSON.stringify(row)) };
}

function answerTable(items) {
  const shown = items.slice(0, ROWS_SHOWN), cells = shown.map(item => (item.row ? cellsOf(item) : {}));
  const headings = Object.keys(cells.find(some => Object.keys(some).length) ?? { Text: null });
  const rows = shown.map((item, index) => [
    item.name, ...headings.map((heading, column) => cells[index][heading] ?? (column ? "" : nothing("This row is empty."))),
  ]);
  const table = items[0].file
    ? textTable(["Recording", ...headings], ["25%"], rows)
    : textTable(["Line", ...headings], ["3.5rem", headings.length === 1 || items.some(item => item.row && "finished" in item.row) ? "auto" : "55%"], rows);
  const rest = `The first ${ROWS_SHOWN} are shown. The download has all.`;
  return [table, ...(items.length > shown.length ? [element("p", { className: "aside" }, rest)] : [])];
}

function searchTable(notes) {
  const rows = notes.map(note => [[answer(note.title), note.text ? text(note.text) : null], String(note.id), note.score.toFixed(3)]);
  return textTable(["Note", "Id", "Similarity"], ["auto", "16%", "6rem"], rows);
}

// The columns of the download that a person can read, and then the whole prediction.
function flatRow(item) {
  const { row = {} } = item, joined = parts => parts?.join("; "), [first, second] = textsOf(item);
  return {
    [item.file ? "recording" : "line"]: item.name,
    id: item.id,
    text: first,
    second_text: second,
    label: Array.isArray(row.label) ? joined(row.label) : row.label,
    confidence: "label" in row ? joined([row.confidence].flat()) : undefined,
    words: joined(row.explanation?.map(({ word }) => word)),
    found: joined((row.entities ?? row.mentions)?.map(one => `${one.text} (${one.type})`)),
    category: row.category,
    tags: row.entities ? undefined : joined(row.tags),
    answer: "label" in row || row.entities || row.sums ? undefined : row.text,
    finished: row.finished,
    json: item.row && JSON.stringify(row, (key, value) => (key === "nearest" ? undefined : value)),  // those were of one batch
  };
}

function csvOf(rows) {
  const columns = Object.keys(rows[0]).filter(name => rows.some(row => row[name] !== undefined));
  const quoted = value => {
    const cell = String(value ?? ""), isFormula = /^[=+\-@\t\r]/.test(cell) && !DECIMALS.test(cell);
    return `"${isFormula ? "'" : ""}${cell.replaceAll('"', '""')}"`;
  };
  const lines = [columns, ...rows.map(row => columns.map(name => row[name]))].map(cells => cells.map(quoted).join(","));
  return `\ufeff${lines.join("\r\n")}\r\n`;  // without the mark, Excel misreads UTF-8
}
