// Fetches the page that the address names, again and again. The coordinator has escaped all users' text in it.

import { moveInPicture } from "./arrows.js";
import { morph } from "./morph.js";
import * as session from "./session.js";

/** In characters. */
const LOG_KEPT = 1_000_000;
/** After this many milliseconds with no answer, the reader is warned. */
const PATIENCE = 3000;
const PAGES_KEPT = 10;

/** @param {string} id @returns {HTMLElement} */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
/** @param {number} ms @returns {Promise<void>} */
const pause = (ms) => new Promise((wake) => setTimeout(wake, ms));

const page = byId("page");
/** @type {WeakSet<Element>} */
const followed = new WeakSet();
/** Each call of `show` ends the loop of the one before. */
let turn = 0;
let shown = "";
let misses = 0;
let isActing = false;
/** The address of the page as it is shown. */
let address = "";
/** The lists that the reader has left, for the way back. @type {Map<string, {nodes: Node[], scroll: number}>} */
const left = new Map();

/** @param {string} url @returns {Promise<boolean>} */
function isUp(url) {
  const image = new Image();
  image.src = `${url}/icon.svg?${Date.now()}`;
  const loaded = image.decode().then(
    () => true,
    () => false,
  );
  return Promise.race([loaded, pause(2000).then(() => false)]);
}

/** Goes on at another coordinator's dashboard, on the same page. @returns {Promise<void>} */
async function moveOn() {
  if (await isUp(".")) return;
  for (const url of (sessionStorage.getItem("dashboards") ?? "").split(" ")) {
    if (!url.startsWith(`${location.protocol}//`) || !(await isUp(url))) continue;
    const carried = { token: session.token() ?? "", at: location.hash, theme: theme() };
    return location.replace(`${url}/#${new URLSearchParams(carried)}`);
  }
}

/**
 * Null if asking again may help.
 * @param {string} path @param {RequestInit} [options] @returns {Promise<{ok: boolean, text: string} | null>}
 */
async function ask(path, options) {
  const token = session.token();
  if (!token) return null;
  try {
    const headers = { authorization: `Bearer ${token}` };
    const reply = await fetch(path, { ...options, headers, signal: AbortSignal.timeout(20_000) });
    const text = await reply.text();
    if (reply.status === 401) signOut(text);
    if (reply.status === 401) return null;
    if (reply.status < 502) {
      const [others, role] = [reply.headers.get("laneway-dashboards"), reply.headers.get("laneway-role")];
      if (others) sessionStorage.setItem("dashboards", others);
      if (role) byId("role").textContent = role;
      misses = 0;
      byId("trouble").textContent = "";
      return { ok: reply.ok, text };
    }
    byId("trouble").textContent = "No coordinator leads just now, so this page may be out of date. Trying again…";
  } catch {
    byId("trouble").textContent = "The coordinator does not answer, so this page may be out of date. Trying again…";
    if (++misses >= 2) await moveOn();
  }
  return null;
}

/** Warns while an answer is overdue. @template T @param {Promise<T>} answer @returns {Promise<T>} */
function watched(answer) {
  const timer = setTimeout(() => {
    byId("trouble").textContent = "The coordinator has not answered for some seconds, so this page may be out of date.";
    moveOn();
  }, PATIENCE);
  return answer.finally(() => clearTimeout(timer));
}

/** @param {{ok: boolean, text: string}} answer @returns {DocumentFragment} */
function parse({ ok, text }) {
  const template = document.createElement("template");
  const failure = '<h1>Nothing to show</h1><p class="callout is-failed"></p><p><a href="#/fleet">All batches</a></p>';
  template.innerHTML = ok ? text : failure;
  if (!ok) template.content.querySelector(".callout")?.append(text);
  for (const time of template.content.querySelectorAll("time")) {
    const timeStyle = time.classList.contains("date") ? undefined : "medium";
    time.textContent = new Date(time.dateTime).toLocaleString([], { dateStyle: "medium", timeStyle });
  }
  for (const tip of template.content.querySelectorAll("title[data-at]")) {
    const at = new Date(tip.getAttribute("data-at") ?? "");
    tip.prepend(`From ${at.toLocaleString([], { dateStyle: "medium", timeStyle: "short" })}: `);
  }
  return template.content;
}

/** What narrows the list of lanes, which may be far down the page. @returns {string | undefined} */
const narrowing = () => document.getElementById("lanes")?.dataset.narrowed;

/**
 * The longer a view takes to make, the less often it is asked for.
 * @param {HTMLElement} element @param {string} view @param {() => boolean} isWanted @returns {Promise<void>}
 */
async function followView(element, view, isWanted) {
  while (isWanted()) {
    const began = performance.now();
    const answer = await (element === page ? watched(ask(`view/${view}`)) : ask(`view/${view}`));
    if (answer && isWanted()) {
      const [focused, before] = [document.activeElement, narrowing()];
      morph(element, parse(answer));
      if (!focused?.isConnected) page.focus({ preventScroll: true });
      if (narrowing() && before !== narrowing()) byId("lanes").scrollIntoView();
      if (element === page) document.title = `${page.querySelector("h1")?.textContent} · Laneway`;
      followParts();
    }
    const every = Number(element.querySelector("[data-every]")?.getAttribute("data-every") ?? 1);
    await pause(answer ? Math.max(every * 1000, Math.min(5 * (performance.now() - began), 10_000)) : 1000);
    while (document.hidden && isWanted()) await pause(500);
  }
}

/** @param {HTMLElement} element @returns {Promise<void>} */
async function followLog(element) {
  let [offset, kept] = [0, 0];
  while (element.isConnected) {
    const answer = await ask(`view/${element.dataset.log}&offset=${offset}`);
    /** @type {{text: string, offset: number, done: boolean}} */
    const piece = answer?.ok ? JSON.parse(answer.text) : { text: answer?.text ?? "", offset, done: answer !== null };
    const isAtTheEnd = element.scrollHeight - element.scrollTop - element.clientHeight < 40;
    if (piece.text) element.append(piece.text);
    for (kept += piece.text.length; kept > LOG_KEPT && element.firstChild; element.firstChild.remove()) {
      kept -= element.firstChild.textContent?.length ?? 0;
    }
    if (isAtTheEnd) element.scrollTop = element.scrollHeight;
    if (piece.done) return;
    await pause(piece.offset > offset ? 250 : 750);
    offset = piece.offset;
  }
}

/** @returns {void} */
function followParts() {
  for (const part of page.querySelectorAll("[data-view], [data-log]")) {
    if (followed.has(part) || !(part instanceof HTMLElement)) continue;
    followed.add(part);
    const { view } = part.dataset;
    (view ? followView(part, view, () => part.isConnected) : followLog(part)).then(() => followed.delete(part));
  }
}

/** @returns {string} */
const theme = () => localStorage.getItem("theme") ?? "";

/** @param {string} name @returns {void} */
function setTheme(name) {
  localStorage.setItem("theme", name);
  document.documentElement.dataset.theme = name;
  byId("theme-name").textContent = name || "auto";
}

/** Empties the page, or brings back a list as the reader left it. @param {string} subject @returns {void} */
function turnTo(subject) {
  if (shown && !shown.startsWith("lane")) left.set(address, { nodes: [...page.childNodes], scroll: scrollY });
  for (const old of [...left.keys()].slice(0, -PAGES_KEPT)) left.delete(old);
  if (!subject) left.clear();
  const kept = left.get(location.hash);
  left.delete(location.hash);
  page.replaceChildren(...(kept?.nodes ?? []));
  if (shown) page.focus({ preventScroll: true });
  scrollTo(0, kept?.scroll ?? 0);
}

/** @returns {void} */
function show() {
  const carried = new URLSearchParams(location.hash.slice(1));
  if (carried.has("token")) {
    session.signIn(carried.get("token")?.trim() ?? "");
    history.replaceState(null, "", `#${(carried.get("at") ?? "").slice(1)}`);
  }
  setTheme(carried.get("theme") ?? theme());
  const isIn = session.token() !== null;
  [byId("enter").hidden, byId("leave").hidden] = [isIn, !isIn];
  const [, name = "inbox", query = ""] = location.hash.match(/^#\/(inbox|fleet|batch|lane|insights)(\?.*)?$/) ?? [];
  const asked = new URLSearchParams(query);
  // Another filter of the same thing keeps the reader's place.
  const subject = isIn ? `${name} ${name === "insights" ? "" : asked.get("batch")} ${asked.get("lane")}` : "";
  if (subject !== shown) turnTo(subject);
  [shown, address] = [subject, location.hash];
  // A box that was typed in would go on showing that, and not the filter that applies.
  for (const form of page.querySelectorAll("form")) if (form.dataset.go) form.reset();
  for (const link of document.querySelectorAll("header nav a")) {
    link.ariaCurrent = link.getAttribute("href") === `#/${name}` ? "page" : null;
  }
  const mine = ++turn;
  if (isIn) followView(page, name + query, () => turn === mine);
  else byId("token").focus();
}

/** @param {string} cause @returns {void} */
function signOut(cause) {
  session.forget();
  [byId("trouble").textContent, byId("role").textContent, document.title] = [cause, "", "Laneway"];
  show();
}

/** It is sent again through a failover, and its key makes that harmless. @param {string} body @returns {Promise<boolean>} */
async function act(body) {
  const options = {
    method: "POST",
    body: new URLSearchParams(`${body}&key=${crypto.getRandomValues(new Uint32Array(4))}`),
  };
  let answer = await watched(ask("act", options));
  for (let tries = 0; !answer && tries < 10; tries++) answer = await pause(1000).then(() => ask("act", options));
  const isDone = answer?.ok ?? false;
  const words = answer?.text ?? "No coordinator answered, so that may not have been done.";
  const said = isDone || !answer ? words : `That did not work. ${words}`;
  byId("done").textContent = said;
  byId("done").classList.toggle("refused", !isDone);
  pause(isDone ? 8000 : 20_000).then(() => byId("done").textContent === said && byId("done").replaceChildren());
  // What follows is a new attempt, and not the one whose log was chosen.
  if (isDone) history.replaceState(null, "", location.hash.replace(/&attempt=\d+/, "") || "#");
  show();
  return isDone;
}

document.addEventListener("submit", async (event) => {
  event.preventDefault();
  const form = /** @type {HTMLFormElement} */ (event.target);
  const fields = new URLSearchParams([...new FormData(form)].map(([name, value]) => [name, String(value)]));
  const { go, act: action, confirm: question } = form.dataset;
  if (go) {
    location.hash = `#/${go}&${fields}`;
  } else if (action) {
    if (isActing || (question && !confirm(question))) return;
    isActing = true;
    if (await act(`${action}&${fields}`)) form.reset();
    isActing = false;
  } else {
    const token = /** @type {HTMLInputElement} */ (byId("token")).value.trim();
    form.reset();
    if (!/^[ -~]+$/.test(token)) return signOut("A token is one line of ASCII, and is not blank.");
    session.signIn(token);
    show();
  }
});
document.addEventListener("click", (event) => {
  const target = /** @type {Element} */ (event.target);
  // The second half of a double click would hit whatever button has taken the first one's place.
  if (event.detail > 1 && target.closest("[data-act] button")) event.preventDefault();
  if (target.closest("header a")?.getAttribute("href") === location.hash) show();
});
document.addEventListener("keydown", moveInPicture);
byId("leave").addEventListener("click", () => {
  session.signOutOtherTabs();
  signOut("");
});
byId("theme").addEventListener("click", () => setTheme({ "": "dark", dark: "light" }[theme()] ?? ""));
history.scrollRestoration = "manual";
session.joinOtherTabs(show);
addEventListener("hashchange", show);
show();
