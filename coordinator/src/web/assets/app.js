// Fetches the page that the address names, again and again. The coordinator has escaped all users' text in it.

import { morph } from "./morph.js";

/** In characters. */
const LOG_KEPT = 1_000_000;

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
    const carried = { token: sessionStorage.getItem("token") ?? "", at: location.hash, theme: theme() };
    return location.replace(`${url}/#${new URLSearchParams(carried)}`);
  }
}

/**
 * Null if asking again may help.
 * @param {string} path @param {RequestInit} [options] @returns {Promise<{ok: boolean, text: string} | null>}
 */
async function ask(path, options) {
  const token = sessionStorage.getItem("token");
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

/** @param {{ok: boolean, text: string}} answer @returns {DocumentFragment} */
function parse({ ok, text }) {
  const template = document.createElement("template");
  template.innerHTML = ok ? text : '<h1>Nothing to show</h1><p class="callout is-failed"></p>';
  if (!ok) template.content.lastChild?.appendChild(new Text(text));
  for (const time of template.content.querySelectorAll("time")) {
    time.textContent = new Date(time.dateTime).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
  }
  return template.content;
}

/**
 * The longer a view takes to make, the less often it is asked for.
 * @param {HTMLElement} element @param {string} view @param {() => boolean} isWanted @returns {Promise<void>}
 */
async function followView(element, view, isWanted) {
  while (isWanted()) {
    const began = performance.now();
    const answer = await ask(`view/${view}`);
    if (answer && isWanted()) {
      const focused = document.activeElement;
      morph(element, parse(answer));
      if (!focused?.isConnected) page.focus({ preventScroll: true });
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
    if (part.dataset.view) followView(part, part.dataset.view, () => part.isConnected);
    else followLog(part);
  }
}

/** @returns {string} */
const theme = () => localStorage.getItem("theme") ?? "";

/** @param {string} name @returns {void} */
function setTheme(name) {
  localStorage.setItem("theme", name);
  document.documentElement.dataset.theme = name;
  byId("theme").textContent = `Theme: ${name || "auto"}`;
}

/** @returns {void} */
function show() {
  const carried = new URLSearchParams(location.hash.slice(1));
  const token = carried.get("token");
  if (token) {
    sessionStorage.setItem("token", token);
    history.replaceState(null, "", `#${(carried.get("at") ?? "").slice(1)}`);
  }
  setTheme(carried.get("theme") ?? theme());
  const isIn = sessionStorage.getItem("token") !== null;
  [byId("enter").hidden, byId("leave").hidden] = [isIn, !isIn];
  const [, name = "fleet", query = ""] = location.hash.match(/^#\/(fleet|batch|lane|insights)(\?.*)?$/) ?? [];
  const asked = new URLSearchParams(query);
  // Another filter of the same thing keeps the reader's place.
  const subject = isIn ? `${name} ${name === "insights" ? "" : asked.get("batch")} ${asked.get("lane")}` : "";
  if (subject !== shown) {
    page.replaceChildren();
    if (shown) page.focus();
    scrollTo(0, 0);
  }
  shown = subject;
  for (const link of document.querySelectorAll("header nav a")) {
    link.ariaCurrent = link.getAttribute("href") === `#/${name}` ? "page" : null;
  }
  const mine = ++turn;
  if (isIn) followView(page, name + query, () => turn === mine);
  else byId("token").focus();
}

/** @param {string} cause @returns {void} */
function signOut(cause) {
  sessionStorage.clear();
  [byId("trouble").textContent, byId("role").textContent, document.title] = [cause, "", "Laneway"];
  show();
}

/** It is sent again through a failover, and its key makes that harmless. @param {string} body @returns {Promise<boolean>} */
async function act(body) {
  const options = {
    method: "POST",
    body: new URLSearchParams(`${body}&key=${crypto.getRandomValues(new Uint32Array(4))}`),
  };
  let answer = await ask("act", options);
  for (let tries = 0; !answer && tries < 10; tries++) answer = await pause(1000).then(() => ask("act", options));
  const said = answer?.text ?? "No coordinator answered, so that may not have been done.";
  byId("done").textContent = said;
  show();
  pause(8000).then(() => byId("done").textContent === said && byId("done").replaceChildren());
  return answer?.ok ?? false;
}

document.addEventListener("submit", async (event) => {
  event.preventDefault();
  const form = /** @type {HTMLFormElement} */ (event.target);
  const fields = new URLSearchParams([...new FormData(form)].map(([name, value]) => [name, String(value)]));
  const { go, act: action, confirm: question } = form.dataset;
  if (go) {
    location.hash = `#/${go}&${fields}`;
  } else if (action) {
    if ((!question || confirm(question)) && (await act(`${action}&${fields}`))) form.reset();
  } else {
    const token = /** @type {HTMLInputElement} */ (byId("token")).value.trim();
    form.reset();
    if (/[^ -~]/.test(token)) return signOut("A token is one line of ASCII.");
    sessionStorage.setItem("token", token);
    show();
  }
});
byId("leave").addEventListener("click", () => signOut(""));
byId("theme").addEventListener("click", () => setTheme({ "": "dark", dark: "light" }[theme()] ?? ""));
addEventListener("hashchange", show);
show();
