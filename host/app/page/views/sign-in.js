import { call, redraw, refresh } from "../api.js";
import { h } from "../dom.js";
import { capital } from "../format.js";
import { notice } from "../parts.js";

let failure = "";

/** @param {SubmitEvent & { target: HTMLFormElement }} event */
async function submit(event) {
  event.preventDefault();
  const { name, secret } = Object.fromEntries(new FormData(event.target));
  const basic = btoa(String.fromCodePoint(...new TextEncoder().encode(`${name}:${secret}`)));
  sessionStorage.setItem("authorization", name ? `Basic ${basic}` : `Bearer ${secret}`);
  try {
    await call("GET", "/session");
    failure = "";
    await refresh(true);
  } catch (error) {
    sessionStorage.removeItem("authorization");
    failure = capital(/** @type {Error} */ (error).message);
    redraw();
  }
}

export function signOut() {
  sessionStorage.removeItem("authorization");
  location.reload();
}

export const signIn = () =>
  h(
    "form.card.sign-in",
    { onsubmit: submit },
    h("h1", {}, "Sign in"),
    h(
      "label",
      {},
      "Name",
      h("input", { name: "name", autocomplete: "username", autofocus: true }),
      h("span.hint", {}, "Leave it empty to use a token."),
    ),
    h(
      "label",
      {},
      "Password or token",
      h("input", { name: "secret", type: "password", autocomplete: "current-password", required: true }),
    ),
    h("button.primary", {}, "Sign in"),
    failure && notice("bad", failure, ""),
  );
