// The page's state: the runs, the one piece of work at hand, and the rows to download.

const LABELS_NAMED = 12;
let runs = [], work = new AbortController(), flatRows = () => [];

const chosenRun = () => runs[$("run").selectedIndex];
const explains = run => run.explains && $("explain").checked;

// Ends the work at hand, so that its answer cannot show under another question.
function clear() {
  work.abort();
  for (const id of ["status", "problem", "result"]) $(id).replaceChildren();
  for (const id of ["stop", "download", "retry"]) $(id).hidden = true;
  $("status").className = "";
}

async function attempt(task) {
  clear();
  const { signal } = (work = new AbortController());
  const say = words => signal.aborted || ($("status").textContent = words);
  $("status").className = "working";
  $("stop").hidden = !runs.length;
  say("Working…");
  let closing = "";
  try {
    closing = await task({ signal, onBusy: () => say("The server is busy. Waiting for a turn…") }, say);
  } catch (error) {
    if (signal.aborted) return;
    $("problem").textContent = error.message;
    $("retry").hidden = runs.length > 0 || error instanceof NeedsKey;
    if (error instanceof NeedsKey) {
      $("signing").hidden = false;
      $("key").focus();
    }
  }
  if (!signal.aborted) finish(closing);
}

function finish(words) {
  $("status").className = "";
  $("status").textContent = words;
  $("stop").hidden = true;
}

function show(nodes, warnings, rows) {
  $("result").replaceChildren(...[...warnings].map(warning => element("p", { className: "aside" }, warning)), ...nodes);
  flatRows = rows;
  $("download").hidden = false;
}

// The server numbers the inputs of a request, and the page names them by line or file.
const renamed = (message, sent) => message.replace(/input:(\d+)/g, (place, index) => {
  const item = sent[index];
  return item ? (item.file ? item.name : `line ${item.name}`) : place;
});

async function predict(options, say) {
  const run = chosenRun(), items = await itemsOf(run, options), done = [], warnings = new Set();
  const isExplained = explains(run), route = routeOf(run, isExplained ? "predict?explain=true" : "predict");
  const filled = items.filter(item => item.input || item.file);
  if (filled.length) showCode(route, filled);
  for (const batch of batchesOf(run, items, isExplained)) {
    const sent = batch.filter(item => item.input || item.file), body = { inputs: await Promise.all(sent.map(inputOf)) };
    const found = await call(route, { ...options, body }).catch(error => {
      throw Object.assign(error, { message: renamed(error.message, sent) });
    });
    options.signal.throwIfAborted();
    sent.forEach((item, index) => { item.row = found.predictions[index]; });
    for (const warning of found.warnings ?? []) warnings.add(renamed(warning, sent));
    if (done.push(...batch) <= ROWS_SHOWN + 2 * batch.length || done.length === items.length) {
      show(answerTable(done), warnings, () => done.map(flatRow));
    }
    say(`Working… ${done.length.toLocaleString("en")} of ${items.length.toLocaleString("en")} done`);
  }
  return count(filled.length, "answer");
}

async function search(options) {
  const query = $("query").value.trim(), route = routeOf(chosenRun(), "search");
  if (!query) throw new Error("Type a text to search for.");
  showCode(route, [{ input: query }]);
  const { results: [{ nearest }], warnings = [] } = await call(route, { ...options, body: { inputs: [query] } });
  options.signal.throwIfAborted();
  if (!nearest.length) return "The index is empty.";
  show([searchTable(nearest)], warnings, () => nearest);
  return `The ${count(nearest.length, "nearest note")}`;
}

function showRun() {
  clear();
  const run = chosenRun(), second = secondField(run), { max_megabytes, max_audio_seconds } = run.limits;
  const labels = hears(run) ? [] : run.labels.slice(0, LABELS_NAMED), more = run.labels.length - labels.length;
  document.title = $("name").textContent = run.name;
  $("about").replaceChildren(
    `A model for ${run.task}, from ${run.model}.`, ...(labels.length ? [" Its labels: ", ...listed(labels), more ? ` and ${more} more.` : "."] : []),
  );
  $("searching").hidden = $("predicting").firstElementChild.hidden = !run.searchable;
  $("predicting").open = !run.searchable;
  const shown = { first: !hears(run), whole: !hears(run), second, explain: run.explains };
  for (const [id, isShown] of Object.entries(shown)) $(id).parentNode.hidden = !isShown;
  $("first-name").textContent = `${second === "body" ? "Titles" : "Texts"}, one on each line`;
  $("second-name").textContent = second === "body" ? "Their bodies, line by line (optional)" : "The second texts, line by line";
  $("file-name").textContent = hears(run)
    ? `Recordings, each up to ${max_megabytes} MB and ${count(max_audio_seconds, "second")}`
    : "Or a file: text, CSV, TSV, Excel or JSON";
  Object.assign($("file"), { value: "", multiple: hears(run), accept: run.endings.join() });
  const example = hears(run) ? { file: { name: "recording.wav" } } : { input: run.paired ? ["A text", "Its second text"] : "A text" };
  showCode(routeOf(run, run.searchable ? "search" : "predict"), [example]);
}

async function connect(options) {
  const earlier = $("run").value;
  runs = await call("runs", options);
  $("run").replaceChildren(...runs.map(run => new Option(`${run.name} (${run.task})`, run.name, false, run.name === earlier)));
  $("choice").hidden = runs.length === 1;
  $("signing").hidden = true;
  $("work").hidden = false;
  showRun();
  $(chosenRun().searchable ? "query" : hears(chosenRun()) ? "file" : "first").focus();
}

for (const [id, task] of Object.entries({ signing: connect, asking: predict, searching: search })) {
  $(id).onsubmit = event => {
    event.preventDefault();
    attempt(task);
  };
}
$("asking").onkeydown = event => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) $("asking").requestSubmit();
};
$("first").oninput = () => { $("file").value = ""; };  // what was given last counts
$("run").onchange = showRun;
$("retry").onclick = () => attempt(connect);
$("stop").onclick = () => {
  work.abort();
  finish($("download").hidden ? "Stopped." : `Stopped after ${count(flatRows().length, "row")}.`);
};
$("download").onclick = () => {
  const href = URL.createObjectURL(new Blob([csvOf(flatRows())], { type: "text/csv" }));
  element("a", { href, download: `${chosenRun().name}.csv` }).click();
};
attempt(connect);
