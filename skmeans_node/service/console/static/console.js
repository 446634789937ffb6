// Every page works without this script. It keeps pages current, and never moves what a person is about to press.
"use strict";

const REFRESH_MS = 1000;
const PATIENCE_MS = 5000;
const TYPING_MS = 300;
const SILENT = "The node does not answer, so the state of the sites and jobs is unknown.";
const SIGNED_OUT = "Your session has ended, so this page is out of date. Its next link or button asks you to sign in.";
const PAUSED = "There is news. It will show when you move the pointer off this link or button.";

const served = new Map(); // each live region as it was last shown
let isPointing = false;

function tell(text) {
  const notice = document.getElementById("connection");
  if (notice.textContent !== text) notice.textContent = text;
  notice.hidden = !text;
}

function showLocalTimes(root) {
  for (const time of root.querySelectorAll("time")) {
    time.textContent = new Date(time.dateTime).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  }
}

function fit(frame) {
  const body = frame.contentDocument?.body;
  if (body?.childElementCount) {
    new ResizeObserver(() => (frame.style.height = `${body.offsetHeight + 4}px`)).observe(body);
  }
}

// Changes a node in place, so that what stays keeps its focus, its typed text and a click that has begun.
function morph(node, fresh) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.nodeValue !== fresh.nodeValue) node.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (value === null && !["aria-busy", "open"].includes(name)) node.removeAttribute(name);
    else if (value !== null && value !== node.getAttribute(name)) node.setAttribute(name, value);
  }
  const keyOf = (each) => `${each.nodeName} ${each.id || each.href || ""}`;
  const unused = [...node.childNodes];
  const pairs = [...fresh.childNodes].map((child) => {
    const at = unused.findIndex((each) => keyOf(each) === keyOf(child));
    return [at < 0 ? null : unused.splice(at, 1)[0], child];
  });
  for (const each of unused) each.remove();
  let next = node.firstChild;
  for (const [own, child] of pairs) {
    // Moving an element would take its focus away, so what stands before it is moved instead.
    if (own?.contains(document.activeElement)) next = own;
    if (own && own === next) next = next.nextSibling;
    else node.insertBefore(own ?? child, next);
    if (own) morph(own, child);
  }
}

function showAsUnknown(cause) {
  tell(cause);
  document.body.classList.add("stale");
  for (const badge of document.querySelectorAll("[data-live] :is(.badge.up, .badge.down, .badge.waiting, .badge.queued, .badge.running)")) {
    Object.assign(badge, { className: "badge", textContent: "unknown" });
  }
  served.clear();
}

// The node's answer, or null once the page says why there is none.
async function ask(address, options) {
  try {
    const response = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_MS), ...options });
    if (response.ok) return { response, page: new DOMParser().parseFromString(await response.text(), "text/html") };
    showAsUnknown(response.status === 401 ? SIGNED_OUT : SILENT);
  } catch {
    showAsUnknown(SILENT);
  }
  return null;
}

async function refresh() {
  const regions = [...document.querySelectorAll("[data-live]")];
  if (!regions.length) return;
  const answer = document.hidden ? null : await ask(location.href);
  if (answer?.response.redirected) return location.replace(answer.response.url);
  if (answer) {
    const pairs = regions.map((region) => [region, answer.page.getElementById(region.id)]);
    const changed = pairs.filter(([region, fresh]) => fresh && fresh.outerHTML !== served.get(region.id));
    tell(isPointing && changed.length ? PAUSED : "");
    if (!isPointing) {
      for (const [region, fresh] of changed) {
        served.set(region.id, fresh.outerHTML);
        showLocalTimes(fresh);
        morph(region, fresh);
      }
      document.body.classList.remove("stale");
    }
  }
  setTimeout(refresh, REFRESH_MS);
}

// The node keeps what it is sent, so one request follows the other.
function followCost(form) {
  const address = form.getAttribute("data-cost"); // `form.dataset` is the field of that name
  let timer;
  let asking = Promise.resolve();
  async function askCost() {
    const answer = await ask(address, { method: "POST", body: new URLSearchParams(new FormData(form)) });
    if (!answer) return;
    tell("");
    document.getElementById("cost").replaceChildren(...answer.page.body.childNodes);
  }
  form.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(() => (asking = asking.then(askCost)), TYPING_MS);
  });
  form.addEventListener("submit", () => clearTimeout(timer));
}

for (const type of ["pointermove", "pointerdown"]) {
  document.addEventListener(type, ({ target }) => (isPointing = Boolean(target.closest?.("main :is(a, button, summary, .flag)"))));
}
document.addEventListener("pointerout", () => (isPointing = false));
document.addEventListener("load", ({ target }) => target.matches?.("iframe") && fit(target), true);
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.ariaBusy) event.preventDefault(); // a second click would act twice
  form.ariaBusy = "true";
});
addEventListener("pageshow", () => {
  for (const form of document.forms) form.ariaBusy = null;
});

for (const region of document.querySelectorAll("[data-live]")) served.set(region.id, region.outerHTML);
showLocalTimes(document);
document.querySelectorAll("iframe").forEach(fit);
document.querySelectorAll("form[data-cost]").forEach(followCost);
setTimeout(refresh, REFRESH_MS);
