// Asks for an admin's key.

import { get, key, messageOf } from "../api.js";
import { h, patch } from "../dom.js";
import { brand, field, problem } from "../parts/layout.js";

const REASON_ITEM = "signed out";

/**
 * Loads the page afresh, so that nothing read with the key stays in it.
 * @param {string} [reason]
 */
export function signOut(reason) {
  key.forget();
  if (reason) sessionStorage.setItem(REASON_ITEM, `You were signed out: ${reason}`);
  location.reload();
}

/** @returns {Promise<void>} Resolves once the gateway has accepted a key. */
export function showSignIn() {
  const input = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const reason = sessionStorage.getItem(REASON_ITEM);
  sessionStorage.removeItem(REASON_ITEM);
  const verdict = h("div", {}, reason && problem(reason));
  const form = h(
    "form",
    { class: "card stack" },
    h("h1", {}, brand()),
    field("Admin key", input),
    verdict,
    h("button", { class: "primary" }, "Sign in"),
    h(
      "p",
      { class: "muted" },
      "Use the key in ",
      h("code", {}, "admin.key"),
      " in the gateway's data directory, that of a user with ",
      h("code", {}, "admin: true"),
      ", or an admin's access token. It is kept in this tab only.",
    ),
  );
  document.body.replaceChildren(h("main", { class: "sign-in" }, form));
  input.focus();

  return new Promise((resolve) => {
    form.onsubmit = async (event) => {
      event.preventDefault();
      try {
        const typed = input.value.trim();
        if (/[^ -~]/.test(typed)) throw new Error("a key is plain ASCII, and this has some other character");
        key.set(typed);
        await get("status");
        resolve();
      } catch (error) {
        key.forget();
        patch(verdict, problem(messageOf(error)));
        input.select();
      }
    };
  });
}
