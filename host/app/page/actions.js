// What an admin can do to a pipeline.

import { call, pipelinePath } from "./api.js";
import { ask, outcome } from "./dialog.js";
import { checkbox } from "./parts.js";

/** @param {string} name @param {string} state @param {object} [more] */
async function setState(name, state, more) {
  /** @type {Status} */
  const status = await call("PUT", `${pipelinePath(name)}/state`, { state, ...more });
  if (status.state === "FAILED") throw new Error(`it has failed again: ${status.error}`);
  return `${name} is ${status.state.toLowerCase()}.`;
}

/** @param {string} name */
export const pause = (name) =>
  ask({
    title: `Pause ${name}`,
    verb: "Pause",
    plan: async () => ["commit, and stop reading", "keep the state in memory"],
    act: () => setState(name, "PAUSED"),
  });

/** @param {string} name */
export const resume = (name) => ask({ title: `Resume ${name}`, verb: "Resume", act: () => setState(name, "RUNNING") });

/** @param {string} name @param {string} address Of the record that a plugin fails on. */
export const skip = (name, address) =>
  ask({
    title: `Resume ${name} past a record`,
    verb: "Skip and resume",
    plan: async () => [`make the record \`${address}\` a dead letter, unprocessed`, "go on from the last checkpoint"],
    act: () => setState(name, "RUNNING", { dead_letter: [address] }),
  });

/** @param {string} name */
export const savepoint = (name) =>
  ask({
    title: `Savepoint of ${name}`,
    verb: "Take savepoint",
    plan: async () => ["copy the last checkpoint into a folder of its own in the state store"],
    act: async () =>
      `It is in \`${/** @type {Savepoint} */ (await call("POST", `${pipelinePath(name)}/savepoints`, {})).path}\`.`,
  });

/** @param {string} path @param {object} request */
const change = (path, request) => ({
  plan: async () => /** @type {Changed} */ (await call("POST", path, { ...request, dry_run: true })).plan,
  act: async () => outcome(await call("POST", path, request)),
});

/** @param {string} name */
export const swap = (name) =>
  ask({
    title: `Swap ${name} to the host's latest plugins`,
    verb: "Swap",
    ...change(`${pipelinePath(name)}/upgrade`, {}),
  });

/** @param {string} name */
export function rollBack(name) {
  const request = { replay: false };
  const options = (/** @type {() => void} */ again) =>
    checkbox(
      "Go back to that version's own state, and repeat the output since (`--replay`)",
      request.replay,
      (checked) => {
        request.replay = checked;
        again();
      },
    );
  ask({ title: `Roll ${name} back`, verb: "Roll back", options, ...change(`${pipelinePath(name)}/rollback`, request) });
}

/** @param {string} name @param {string} reason @param {number} waiting */
export const replay = (name, reason, waiting) =>
  ask({
    title: `Replay dead letters of ${name}`,
    verb: "Replay",
    plan: async () => [
      `send the ${waiting} with the reason \`${reason}\` through the pipeline as it is now, each once`,
    ],
    act: async () => {
      /** @type {{ letters: { outcome: string }[], remaining: number }} */
      const { letters, remaining } = await call("POST", `${pipelinePath(name)}/dead-letters/replay`, { reason });
      const outcomes = [...Map.groupBy(letters, (letter) => letter.outcome)].map(
        ([word, all]) => `${all.length} ${word}`,
      );
      return `${outcomes.join(", ") || "None was waiting"}${remaining > 0 ? `. ${remaining} more are waiting` : ""}.`;
    },
  });
