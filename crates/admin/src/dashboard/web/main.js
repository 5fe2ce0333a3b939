import { key } from "./api.js";
import { startUpdates } from "./live.js";
import { applyTheme, showShell } from "./shell.js";
import { showSignIn } from "./views/sign-in.js";

applyTheme();
if (key.get() === null) await showSignIn();
showShell();
startUpdates();
