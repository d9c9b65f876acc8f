// Calls to Taskboard's routes.

function noAnswer() {
  throw new Error("Taskboard does not answer. Check that it is still running.");
}

/** Returns a response that is no error. An error has its fields and the `status`, unless no answer came. */
async function send(method, path, body) {
  const request = { method, headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`/api/workspaces${path}`, { ...request, signal: AbortSignal.timeout(90_000) }).catch(noAnswer);
  if (response.ok) return response;
  const answer = await response.json().catch(noAnswer);
  throw Object.assign(new Error(answer.error), answer, { status: response.status });
}

export const call = async (method, path, body) => (await send(method, path, body)).json().catch(noAnswer);

const unanswered = new Map();

/** A POST that makes something. Until it is known to have worked, a repeat has the same id, and so makes no second. */
export async function create(path, fields, exists = async () => false) {
  const draft = JSON.stringify([path, fields]);
  const id = unanswered.get(draft) ?? crypto.randomUUID();
  unanswered.set(draft, id);
  const answer = await call("POST", path, { id, ...fields }).catch(async (error) => {
    if (error.status < 500 || !(await exists(id))) throw error;
    return { id };
  });
  unanswered.delete(draft);
  return answer;
}

/** Each line's JSON, as it comes. One with an `error` is thrown. */
async function* linesOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  while (true) {
    const { done, value } = await reader.read().catch(noAnswer);
    if (done) return;
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const line of lines.map((each) => JSON.parse(each))) {
      if (line.error) throw new Error(line.error);
      yield line;
    }
  }
}

/** A POST that is answered line by line. Until an answer begins, a repeat has the same id, and so is not charged again. */
export async function stream(path) {
  const id = unanswered.get(path) ?? crypto.randomUUID();
  unanswered.set(path, id);
  const response = await send("POST", path, { id }).catch((error) => {
    if (error.status < 500) unanswered.delete(path);
    throw error;
  });
  unanswered.delete(path);
  return linesOf(response);
}
