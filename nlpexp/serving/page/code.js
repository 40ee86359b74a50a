// A request as a curl command and as a Python program.

const INPUTS_QUOTED = 5;

const inShell = words => `'${words.replaceAll("'", "'\\''")}'`;

function inPython(value) {
  if (value === null) return "None";
  if (typeof value === "boolean") return value ? "True" : "False";
  if (Array.isArray(value)) return `[${value.map(inPython).join(", ")}]`;
  if (typeof value !== "object") return JSON.stringify(value);
  return `{${Object.entries(value).map(([key, item]) => `${inPython(key)}: ${inPython(item)}`).join(", ")}}`;
}

// The key itself is never shown: both read it from $NLPEXP_API_KEY.
function showCode(route, items) {
  const address = new URL(route, location).href, hasKey = Boolean($("key").value), file = items[0].file?.name;
  const inputs = items.slice(0, INPUTS_QUOTED).map(item => item.input);
  const curl = [
    `curl ${inShell(address)}`,
    "-H 'Content-Type: application/json'",
    ...(hasKey ? ['-H "Authorization: Bearer $NLPEXP_API_KEY"'] : []),
    `--data-binary ${file ? "@-" : inShell(JSON.stringify({ inputs }))}`,
  ].join(" \\\n  ");
  const piped = file && `printf '{"inputs": [{"audio": {"base64": "%s"}}]}' "$(base64 < ${inShell(file)} | tr -d '\\n')" |\n`;
  $("curl").textContent = (piped ?? "") + curl;

  const recording = `[{"audio": {"base64": base64.b64encode(open(${inPython(file ?? "")}, "rb").read()).decode()}}]`;
  $("python").textContent = [
    `import ${[file && "base64", "json", hasKey && "os", "urllib.request"].filter(Boolean).join(", ")}\n`,
    `inputs = ${file ? recording : inPython(inputs)}`,
    `headers = {"Content-Type": "application/json"${hasKey ? ', "Authorization": "Bearer " + os.environ["NLPEXP_API_KEY"]' : ""}}`,
    `request = urllib.request.Request(${inPython(address)}, json.dumps({"inputs": inputs}).encode(), headers)`,
    "print(json.load(urllib.request.urlopen(request)))",
  ].join("\n");
  $("code").hidden = false;
}
