// Calls the host, and keeps the replies that the page is showing.

export class Refusal extends Error {
  /** @param {{ error_code: number, message: string, line?: number, column?: number }} reply */
  constructor(reply) {
    super(reply.message);
    this.reply = reply;
  }
}

/** @type {Map<string, Loaded<unknown> & { isLive: boolean, isUsed: boolean, loading?: Promise<unknown> }>} */
const replies = new Map();
export const changes = new EventTarget();
export const redraw = () => changes.dispatchEvent(new Event("change"));

/**
 * @template T
 * @param {string} method
 * @param {string} path
 * @param {object} [body] JSON, unless it is a file.
 * @param {AbortSignal} [signal]
 * @returns {Promise<T>}
 */
export async function call(method, path, body, signal) {
  const authorization = sessionStorage.getItem("authorization");
  const headers = { "x-requested-with": "page", ...(authorization && { authorization }) };
  // From where the page is, so that a proxy may put the host below a path.
  const request = fetch(`..${path}`, {
    method,
    headers,
    signal,
    body: body instanceof File ? body : JSON.stringify(body),
  });
  const response = await request.catch(() => Promise.reject(new Error("The host does not answer.")));
  const reply = await response.json().catch(() => null);
  if (!response.ok)
    throw new Refusal({ error_code: response.status, message: `The host answered ${response.status}.`, ...reply });
  return reply;
}

/** @param {string} path @param {boolean} [isUrgent] A reply that is on its way may be out of date already. */
async function load(path, isUrgent) {
  const entry = replies.get(path);
  if (!entry || (entry.loading && !isUrgent)) return;
  const request = call("GET", path, undefined, entry.isLive ? AbortSignal.timeout(10_000) : undefined);
  entry.loading = request;
  const outcome = await request.then(
    (value) => ({ value, error: undefined }),
    (error) => ({ error }),
  );
  if (entry.loading === request) Object.assign(entry, outcome, { loading: undefined });
  redraw();
}

/**
 * The reply so far. The first use asks for it, and a live one is asked for again at every refresh.
 * @template T
 * @param {string} path
 * @returns {Loaded<T>}
 */
export function use(path, isLive = true) {
  if (!replies.has(path)) {
    replies.set(path, { isLive, isUsed: true });
    load(path);
  }
  return /** @type {Loaded<T>} */ (Object.assign(replies.get(path) ?? {}, { isUsed: true }));
}

/** Draws, and then forgets the replies that were not used. @param {() => void} draw */
export function drawing(draw) {
  for (const entry of replies.values()) entry.isUsed = false;
  draw();
  for (const [path, entry] of replies) if (!entry.isUsed) replies.delete(path);
}

/** @param {boolean} [all] Also those that are not live. */
export async function refresh(all) {
  await Promise.all([...replies].filter(([, entry]) => all || entry.isLive).map(([path]) => load(path, all)));
}

/** @returns {Loaded<Session>} */
export const session = () => use("/session");
export const isAdmin = () => session().value?.role === "admin";
/** @param {string} name */
export const pipelinePath = (name) => `/pipelines/${encodeURIComponent(name)}`;
