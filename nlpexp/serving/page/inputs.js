// From the form to items. An item has a `name` for its row, and the `input` to send or a recording's `file`.

const INPUTS_A_REQUEST = 32, EXPLAINED_A_REQUEST = 4;  // few, so that the first answers come soon

const hears = run => run.fields.includes("audio");
const secondField = run => (run.paired ? "text_pair" : run.fields.includes("body") ? "body" : null);

function typedItems(run) {
  const linesOf = id => ($("whole").checked ? [$(id).value] : $(id).value.trimEnd().split("\n")).map(line => line.trim());
  const second = secondField(run), seconds = second ? linesOf("second") : [];
  const firsts = linesOf("first");
  if (second && (run.paired || seconds.some(Boolean)) && firsts.length !== seconds.length) {
    throw new Error(
      `The first box has ${count(firsts.length, "line")} and the second ${seconds.length}. ` +
      'Give both the same number, or tick "Read all lines as one text".',
    );
  }
  return firsts.flatMap((first, index) => {
    const other = seconds[index], name = String(index + 1);
    if (!first && !other) return [];
    if (run.paired && !(first && other)) throw new Error(`Type a text on line ${name} of both boxes.`);
    return [{ name, input: other ? { [run.fields[0]]: first, [second]: other } : first }];
  });
}

function requireSize(run, file) {
  if (file.size <= run.limits.max_megabytes * 1e6) return;
  const size = Math.ceil(file.size / 1e5) / 10, advice = hears(run) ? "Save it as MP3 or FLAC, or cut it" : "Cut it";
  throw new Error(`${file.name} has ${size} MB, and the limit is ${run.limits.max_megabytes} MB. ${advice} into parts.`);
}

async function itemsOf(run, options) {
  const files = [...$("file").files];
  for (const file of files) requireSize(run, file);
  if (hears(run)) {
    if (!files.length) throw new Error("Choose a recording first.");
    return files.map(file => ({ name: file.name, file }));
  }
  if (!files.length) {
    const typed = typedItems(run);
    if (!typed.length) throw new Error("Type a text first, or choose a file.");
    return typed;
  }
  const { rows } = await call(routeOf(run, `read?file=${encodeURIComponent(files[0].name)}`), { ...options, body: files[0] });
  if (!rows.length) throw new Error(`${files[0].name} holds no text.`);
  return rows.map(row => ({ name: row.line, id: row.id, input: row.input }));
}

// Consecutive items, as many as one request takes.
function* batchesOf(run, items, explains) {
  const most = hears(run) ? 1 : Math.min(run.limits.max_inputs, explains ? EXPLAINED_A_REQUEST : INPUTS_A_REQUEST);
  let batch = [], size = 0;
  for (const item of items) {
    const own = JSON.stringify(item.input ?? "").length;
    if (batch.length === most || (batch.length && size + own > run.limits.max_characters / 2)) {
      yield batch;
      [batch, size] = [[], 0];
    }
    batch.push(item);
    size += own;
  }
  yield batch;
}

const inputOf = async item => (item.file ? { audio: { base64: await base64Of(item.file) } } : item.input);

function textsOf({ input, file }) {
  if (input == null) return file ? [] : [""];
  if (typeof input === "string") return [input];
  if (input.messages) return [input.messages.map(turn => `${turn.role}: ${turn.content}`).join("\n")];
  const texts = Object.values(input).filter(value => value && typeof value === "string");
  return texts.length ? texts : [(input.tokens ?? []).join(" ")];
}
