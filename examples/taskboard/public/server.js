// Calls to Taskboard's routes.

/** Returns the answer. An error has its fields and the `status`, unless no answer came. */
export async function call(method, path, body) {
  const request = { method, headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  let response, answer;
  try {
    response = await fetch(`/api/workspaces${path}`, { ...request, signal: AbortSignal.timeout(90_000) });
    answer = await response.json();
  } catch {
    throw new Error("Taskboard does not answer. Check that it is still running.");
  }
  if (!response.ok) throw Object.assign(new Error(answer.error), answer, { status: response.status });
  return answer;
}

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
