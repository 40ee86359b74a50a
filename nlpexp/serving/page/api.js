// Calls to the server. Whatever goes wrong becomes a sentence for the person at the page.

const BUSY_WAIT = 1000;  // milliseconds

class NeedsKey extends Error {}

async function call(path, { body, signal, onBusy } = {}) {
  const key = $("key").value.trim();
  if (/[^ -~]/.test(key)) throw new NeedsKey("That is the wrong key.");  // no header can carry it
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  const isJson = body && !(body instanceof File);
  if (isJson) headers["Content-Type"] = "application/json";
  let response, answer;
  try {
    response = await fetch(path, { headers, signal, method: body ? "POST" : "GET", body: isJson ? JSON.stringify(body) : body });
    answer = await response.text();
  } catch {
    throw new Error("The server does not answer. It may have been stopped; ask whoever runs it, and try again.");
  }
  if (response.ok) return JSON.parse(answer);
  if (response.status === 401) {
    throw new NeedsKey(key ? "That is the wrong key." : "This server needs a key. Ask whoever runs it.");
  }
  if (response.status === 429) {
    onBusy?.();
    await new Promise(resolve => setTimeout(resolve, BUSY_WAIT));
    return call(path, { body, signal, onBusy });
  }
  const isOurs = response.headers.get("Content-Type") === "application/json";
  throw new Error((isOurs && JSON.parse(answer).detail) || `The server has failed (status ${response.status}). Try again later.`);
}

const routeOf = (run, action) => `runs/${encodeURIComponent(run.name)}/${action}`;

function base64Of(file) {
  return new Promise((resolve, reject) => {
    const onload = event => resolve(event.target.result.split(",").pop());
    const onerror = () => reject(new Error("The file cannot be read. Choose it again."));
    Object.assign(new FileReader(), { onload, onerror }).readAsDataURL(file);
  });
}
